"""Only what is shown to be safe is repeated. A wrong repeat here would crash, or change data."""

import ctypes

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

import tvm_roofline_widget as rl
from tests.models import QUICK, Dense, InPlace, Lookup, kernels, module_of, ones, vm_of, warned
from tvm_roofline_widget.counting.data_dependence import dependence_of
from tvm_roofline_widget.measure.capture import saved_arguments
from tvm_roofline_widget.tvm_glue.lowering import lower
from tvm_roofline_widget.tvm_glue.vm_fields import origin_of

WILD = 1 << 40
FLOATS = tvm.ir.PointerType(tvm.ir.PrimType("float32"))


def assert_not_repeated(recording, why):
    assert set(kernels(recording.report).timing) == {"observed"}
    assert warned(recording.report, why), recording.report.warnings


@T.prim_func(s_tir=True)
def through_pointer(p: T.handle("float32")):
    a = T.decl_buffer((64,), "float32", data=p)
    for i in range(64):
        a[i] = a[i] + T.float32(1)


@T.prim_func(s_tir=True)
def through_number(address: T.uint64):
    a = T.decl_buffer((64,), "float32", data=T.reinterpret(FLOATS, address))
    for i in range(64):
        a[i] = a[i] + T.float32(1)


@T.prim_func(s_tir=True)
def through_table(table: T.Buffer((1,), "uint64")):
    a = T.decl_buffer((64,), "float32", data=T.reinterpret(FLOATS, table[0]))
    for i in range(64):
        a[i] = a[i] + T.float32(1)


@pytest.mark.parametrize(
    ("kernel", "given"),
    [
        (through_pointer, ctypes.c_void_p),
        (through_number, int),
        (through_table, lambda address: tvm.runtime.tensor(np.array([address], "uint64"))),
    ],
    ids=["pointer", "number", "table"],
)
def test_memory_that_is_reached_by_its_address(kernel, given):
    a = ones(64)
    with rl.record(**QUICK) as recording:
        tvm.compile(kernel, "llvm")(given(a.data_ptr()))
    assert (a.numpy() == 2).all()
    assert_not_repeated(recording, "raw pointer")


@T.prim_func(s_tir=True)
def advance(at: T.Buffer((2,), "int64")):
    at[0] = T.int64(WILD)


def takes_or_advances():
    """`main(writes, table)` reads the table at a constant index, or overwrites that index."""
    builder, at = relax.BlockBuilder(), relax.const([1, 1], "int64")
    writes = relax.Var("writes", relax.TensorType((), "bool"))
    table = relax.Var("table", relax.TensorType((tvm.tirx.Var("n", "int64"), 4), "float32"))
    with builder.function("main", [writes, table]):
        kernel = builder.add_func(advance, "advance")
        call = relax.op.call_tir_inplace(kernel, (at,), [0], relax.TensorType((2,), "int64"))
        either = relax.If(writes, call, relax.op.take(table, at, axis=0))
        builder.emit_func_output(builder.emit(either))
    return builder.get()


class TestWhatTheVmStores:
    @pytest.mark.parametrize("name", ["saved", "main"])
    def test_an_index(self, name):
        at = ones(2, dtype="int64")
        with rl.record(**QUICK) as recording:
            vm = vm_of(Lookup)
            vm.save_function("main", name, ones(8, 4), at)
            vm[name]()
            at.copyfrom(np.full(2, WILD))
        assert_not_repeated(recording, "take is steered by an input of which we have no copy")

    def test_a_tensor_that_is_written(self):
        x = ones(64)
        with rl.record(**QUICK) as recording:
            vm = vm_of(InPlace)
            vm.save_function("main", "saved", x)
            vm["saved"]()
        assert (x.numpy() == 2).all()
        assert_not_repeated(recording, "bump writes in place")

    def test_floats_that_are_only_read(self):
        with rl.record(**QUICK) as recording:
            vm = vm_of(Dense)
            vm.save_function("main", "saved", ones(4, 32), ones(32, 16))
            vm.time_evaluator("saved", tvm.cpu(), number=2)()
        assert set(kernels(recording.report).timing) == {"in_model"}

    @pytest.mark.parametrize("advanced", [False, True])
    def test_a_constant_that_another_function_writes(self, advanced):
        builder, at = relax.BlockBuilder(), relax.const([1, 1], "int64")
        table = relax.Var("table", relax.TensorType((8, 4), "float32"))
        with builder.function("main", [table]):
            builder.emit_func_output(builder.emit(relax.op.take(table, at, axis=0)))
        with builder.function("step", []):
            kernel = builder.add_func(advance, "advance")
            call = relax.op.call_tir_inplace(kernel, (at,), [0], relax.TensorType((2,), "int64"))
            builder.emit_func_output(builder.emit(call))
        with rl.record(**QUICK) as recording:
            vm = vm_of(builder.get())
            vm["main"](ones(8, 4))
            if advanced:
                vm["step"]()
        assert kernels(recording.report).timing["take"] == ("observed" if advanced else "in_model")

    @pytest.mark.parametrize("advanced", [False, True])
    @pytest.mark.parametrize("rows", [8, 9], ids=["the same shapes", "other shapes"])
    def test_a_constant_that_a_later_run_of_the_function_writes(self, rows, advanced):
        with rl.record(**QUICK) as recording:
            vm = vm_of(takes_or_advances())
            vm["main"](tvm.runtime.tensor(np.array(False)), ones(8, 4))
            vm["main"](tvm.runtime.tensor(np.array(advanced)), ones(rows, 4))
        assert warned(recording.report, "take is steered by an input of which we") == advanced


@pytest.mark.parametrize("copied", [True, False])
def test_a_float_that_becomes_an_index_in_a_later_kernel(monkeypatch, copied):
    def build(x, table):
        emit = relax.BlockBuilder.current().emit
        return relax.op.take(table, emit(relax.op.astype(emit(x + x), "int64")), axis=0)

    if not copied:
        monkeypatch.setattr(saved_arguments, "_FLOAT_BYTES_PER_RUN", 0)
    x = ones(2)
    with rl.record(**QUICK) as recording:
        vm_of(module_of(build, x=(2,), table=(8, 4)))["main"](x, ones(8, 4))
        x.copyfrom(np.full(2, WILD, "float32"))
    assert set(kernels(recording.report).timing) == {"in_model" if copied else "observed"}


def test_large_weights_that_decide_nothing_need_no_copy(monkeypatch):
    monkeypatch.setattr(saved_arguments, "_FLOAT_BYTES_PER_RUN", 0)
    with rl.record(**QUICK) as recording:
        vm_of(Lookup)["main"](ones(8, 4), ones(2, dtype="int64"))
    assert kernels(recording.report).timing["take"] == "in_model"


def test_a_branch_that_would_go_the_other_way(monkeypatch):
    @I.ir_module
    class Branch:
        @R.function(pure=False)
        def main(x: R.Tensor((), "float32")):
            if R.greater(x, R.const(0, "float32")):
                y = R.add(x, x)
            else:
                y = R.call_packed("test.never", x, ty_args=R.Tensor((), "float32"))
            return y

    made = []
    tvm.register_global_func("test.never", lambda x: made.append(1) or x, override=True)
    monkeypatch.setattr(saved_arguments, "_FLOAT_BYTES_PER_RUN", 0)
    x = ones()
    with rl.record(**QUICK) as recording:
        vm_of(Branch)["main"](x)
        x.copyfrom(np.array(-1, "float32"))
    assert not made
    assert_not_repeated(recording, "read_if_cond is steered")


@pytest.mark.parametrize("saved", [False, True])
def test_a_function_that_is_passed_in(saved):
    builder = relax.ExecBuilder()
    with builder.function("main", num_inputs=1):
        arguments = [builder.vm_state(), builder.r(0)]
        builder.emit_call("vm.builtin.invoke_closure", args=arguments, dst=builder.r(1))
        builder.emit_ret(builder.r(1))
    vm, made = relax.VirtualMachine(builder.get(), tvm.cpu()), []
    callback = tvm.runtime.convert(lambda: made.append(1))
    vm.module["save_function"]("main", "saved", True, callback)
    with rl.record(**QUICK) as recording:
        vm["saved"]() if saved else vm["main"](callback)
    assert made == [1]
    assert warned(recording.report, "not repeated")


def test_repeats_leave_the_users_vm_alone_and_use_its_allocator():
    with rl.record(**QUICK) as recording:
        vm = relax.VirtualMachine(tvm.compile(Dense, "llvm"), tvm.cpu(), memory_cfg="naive")
        vm["main"](ones(4, 32), ones(32, 16))
    assert set(kernels(recording.report).timing) == {"in_model"}
    assert origin_of(vm.module)[1].devices == (1, 0, relax.VirtualMachine.NAIVE_ALLOCATOR)


@T.prim_func(s_tir=True)
def by_index(x: T.Buffer(8), at: T.Buffer(8, "int32"), y: T.Buffer(8)):
    for i in range(8):
        y[i] = x[at[i]]


@T.prim_func(s_tir=True)
def by_bound(x: T.Buffer(8), n: T.Buffer(8, "int32"), y: T.Buffer(8)):
    for i in range(n[0]):
        y[i] = x[i]


@T.prim_func(s_tir=True)
def by_divisor(x: T.Buffer(8, "int32"), by: T.Buffer(8, "int32"), y: T.Buffer(8, "int32")):
    for i in range(8):
        y[i] = x[i] // by[i]


@T.prim_func(s_tir=True)
def by_guard(x: T.Buffer(8), mask: T.Buffer(8), y: T.Buffer(8)):
    for i in range(8):
        y[i] = T.if_then_else(mask[i] > 0, x[i + 1], T.float32(0))


@T.prim_func(s_tir=True)
def by_scratch(x: T.Buffer(8), at: T.Buffer(8), y: T.Buffer(8)):
    places = T.alloc_buffer((8,), "int32")
    for i in range(8):
        places[i] = T.Cast("int32", at[i])
    for i in range(8):
        y[places[i]] = x[i]


@T.prim_func(s_tir=True)
def by_alias(x: T.Buffer(8), at: T.Buffer(8, "int32"), y: T.Buffer(8)):
    square = T.decl_buffer((2, 4), "int32", data=at.data)
    y[square[1, 1]] = x[0]


@T.prim_func(s_tir=True)
def by_scalar(x: T.Buffer(8), tolerance: T.float32, y: T.Buffer(8)):
    error = T.alloc_buffer((1,), "float32")
    error[0] = T.float32(1)
    while error[0] > tolerance:
        error[0] = error[0] / 2
        y[0] = x[0]


@T.prim_func(s_tir=True)
def not_at_all(x: T.Buffer(8), n: T.Buffer(8, "int32"), y: T.Buffer(8)):
    for i in range(8):
        leaky = T.if_then_else(x[i] > 0, x[i], x[i] / 8)
        y[i] = T.Select(n[i] // 2 > 0, leaky, T.float32(1) / x[i])


@pytest.mark.parametrize(
    "kernel",
    [by_index, by_bound, by_divisor, by_guard, by_scratch, by_alias, by_scalar, not_at_all],
    ids=lambda kernel: str(kernel.attrs["global_symbol"]),
)
def test_which_parameter_the_work_depends_on(kernel):
    dependence = dependence_of(lower(kernel))
    assert dependence.parameters == (set() if kernel is not_at_all else {1})
    assert not dependence.raw_pointers
