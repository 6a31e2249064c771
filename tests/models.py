"""Small modules and kernels whose work is plain to see, and roofs with round numbers."""

import contextlib
import ctypes
import subprocess
import sys
from pathlib import Path

import numpy as np
import tvm
from tvm import relax, te
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

from tvm_roofline_widget.core.roofs import ComputeRoof, MemoryRoof, Roofs
from tvm_roofline_widget.tvm_glue.watched_vm import instrument_slot

KB, MB = 1 << 10, 1 << 20

# Fast enough that no real kernel beats them, so that no verdict depends on this machine.
MACHINE = Roofs(
    "round numbers",
    1,
    (ComputeRoof("float32", "float32", 1000.0), ComputeRoof("int32", "int32", 500.0)),
    (
        MemoryRoof("L1", "read", 8000.0, 32 * KB),
        MemoryRoof("L2", "read", 4000.0, 2 * MB),
        MemoryRoof("L3", "read", 2000.0, 8 * MB),
        MemoryRoof("DRAM", "read", 1000.0),
    ),
    "given",
)
QUICK = {"machine": MACHINE, "budget": 0.05}


def ones(*shape, dtype="float32"):
    return tvm.runtime.tensor(np.ones(shape, dtype))


def writable_view(tensor):
    """As `np.from_dlpack`, which in older NumPy gives a read-only array."""
    view = np.from_dlpack(tensor)
    memory = (ctypes.c_char * view.nbytes).from_address(view.ctypes.data)
    memory.owner = tensor
    return np.ndarray(view.shape, view.dtype, memory)


def vm_of(module, **options):
    return relax.VirtualMachine(tvm.compile(module, "llvm", **options), tvm.cpu())


def rows(report):
    return report.to_dataframe().set_index("name")


def kernels(report):
    table = rows(report)
    return table[table.kind == "kernel"]


def matmul(m, n, k, dtype="float32"):
    a, b = te.placeholder((m, k), dtype, "A"), te.placeholder((k, n), dtype, "B")
    r = te.reduce_axis((0, k), "k")
    c = te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r), "C")
    return te.create_prim_func([a, b, c])


def module_of(build, **inputs):
    """A module whose `main` is `build(*inputs)`; each input is a shape or (shape, dtype)."""
    params = [
        relax.Var(name, relax.TensorType(*(ty if isinstance(ty[-1], str) else (ty, "float32"))))
        for name, ty in inputs.items()
    ]
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        with builder.dataflow():
            result = builder.emit_output(build(*params))
        builder.emit_func_output(result)
    return builder.get()


def chain_of_adds(length):
    def build(x):
        y = x
        for _ in range(length):
            y = relax.BlockBuilder.current().emit(relax.op.add(y, x))
        return y

    return module_of(build, x=(16,))


@I.ir_module
class Dense:
    """With n rows: a matmul of 2·n·32·16 FLOPs, then a relu of n·16."""

    @R.function
    def main(x: R.Tensor(("n", 32), "float32"), w: R.Tensor((32, 16), "float32")):
        with R.dataflow():
            y = R.nn.relu(R.matmul(x, w))
            R.output(y)
        return y


@T.prim_func(s_tir=True)
def double(a: T.Buffer((64,), "float32"), b: T.Buffer((64,), "float32")):
    for i in range(64):
        b[i] = a[i] * T.float32(2)


@T.prim_func(s_tir=True)
def increment(a: T.Buffer((64,), "float32")):
    for i in range(64):
        a[i] = a[i] + T.float32(1)


@T.prim_func(s_tir=True)
def put(a: T.Buffer((4,), "int32"), value: T.int32):
    a[0] = value


@I.ir_module
class InPlace:
    @T.prim_func(private=True, s_tir=True)
    def bump(a: T.Buffer((64,), "float32")):
        for i in range(64):
            a[i] = a[i] + T.float32(1)

    @R.function
    def main(x: R.Tensor((64,), "float32")):
        return R.call_tir_inplace(InPlace.bump, (x,), [0], R.Tensor((64,), "float32"))

    @R.function
    def on_a_temporary(x: R.Tensor((64,), "float32")):
        y = R.add(x, x)
        return R.call_tir_inplace(InPlace.bump, (y,), [0], R.Tensor((64,), "float32"))


@I.ir_module
class Attend:
    """Decode with a cache of fixed size: the work grows with a position that is in a tensor."""

    @T.prim_func(private=True, s_tir=True)
    def attend(
        n: T.Buffer((1,), "int32"), k: T.Buffer((4096, 256), "float32"), out: T.Buffer((4096,))
    ):
        for i in range(4096):
            out[i] = T.float32(0)
            if i < n[0]:
                for j in range(256):
                    out[i] = out[i] + k[i, j] * k[i, j]

    @R.function
    def main(n: R.Tensor((1,), "int32"), k: R.Tensor((4096, 256), "float32")):
        return R.call_tir(Attend.attend, (n, k), R.Tensor((4096,), "float32"))


@I.ir_module
class Lookup:
    @R.function
    def main(table: R.Tensor((8, 4), "float32"), at: R.Tensor((2,), "int64")):
        return R.take(table, at, axis=0)


@I.ir_module
class CallsOut:
    """Calls whatever is registered as test.callback, between two kernels."""

    @R.function(pure=False)
    def main(x: R.Tensor((64,), "float32")):
        y = R.call_packed("test.callback", R.add(x, x), ty_args=R.Tensor((64,), "float32"))
        return R.negative(y)


def calling_out(callback):
    tvm.register_global_func("test.callback", callback, override=True)
    return vm_of(CallsOut)


def warned(report, words):
    return any(words in warning for warning in report.warnings)


def in_new_process(script, *arguments):
    """The output of a script that may import these tests' helpers. It must succeed."""
    done = subprocess.run(
        [sys.executable, "-m", script, *arguments],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


def is_hooked(vm):
    """Whether any instrument is set on it."""
    return bool(instrument_slot(vm.module).value)


class InProcess(contextlib.nullcontext):
    """Stands for the child process, which takes a second to start, where no kernel crashes."""

    is_running = False

    def __init__(self, threads=None):
        super().__init__()

    def __enter__(self):
        return self

    def start(self):
        pass

    stop = start

    def call(self, function, *arguments, **_limits):
        return function(*arguments)
