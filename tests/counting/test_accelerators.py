"""GPU threads, tensor cores and dot products. Lowering for a device needs no device."""

import pytest
import tvm
from tvm import te, topi
from tvm.s_tir import dlight

from tests.counting.kernels import analyse, from_tensor, kernel, matmul
from tests.counting.oracle import assert_agrees
from tvm_roofline_widget import count
from tvm_roofline_widget.counting import calls, intrinsics

A100 = tvm.target.Target("nvidia/nvidia-a100")


def with_dlight(func, rule):
    with A100:
        module = dlight.ApplyDefaultSchedule(rule)(tvm.IRModule({"main": func}))
    assert "threadIdx" in module.script()
    return module["main"]


def test_threads_multiply_the_work_and_shared_memory_is_not_traffic():
    sch = tvm.s_tir.Schedule(matmul(12, 10, 6))
    block = sch.get_sblock("C")
    i, j, k = sch.get_loops(block)
    outer, inner = sch.split(j, [None, 4])
    for loop, thread in ((i, "blockIdx.x"), (outer, "vthread.x"), (inner, "threadIdx.x")):
        sch.bind(loop, thread)
    sch.reverse_compute_at(sch.cache_write(block, 0, "local"), inner)
    sch.compute_at(sch.cache_read(block, 0, "shared"), k)
    work = count(sch.mod["main"], target=A100)
    assert (work.flops, work.scratch_bytes, work.quality) == (2 * 12 * 10 * 6, 0, "exact")
    assert_agrees(work, sch.mod["main"])
    assert analyse(sch.mod["main"]).traits.parallel_tasks == 12 * 4


def test_a_reduction_across_threads_adds_once_for_each():
    sch = tvm.s_tir.Schedule(from_tensor(topi.sum(te.placeholder((8, 64)), 1)))
    (block,) = sch.get_child_blocks(sch.get_sblock("root"))
    for loop, thread in zip(sch.get_loops(block), ("blockIdx.x", "threadIdx.x"), strict=True):
        sch.bind(loop, thread)
    work = count(sch.mod["main"])
    assert (work.flops, work.bytes, work.quality) == (8 * 64, 4 * (8 * 64 + 8), "exact")


@pytest.mark.parametrize(("rows", "padded"), [(256, 256), (250, 256)])
def test_dlight_matmul(rows, padded):
    work = count(with_dlight(matmul(rows, 256, 256), dlight.gpu.Matmul()), target=A100)
    assert (work.flops, work.quality) == (2 * padded * 256 * 256, "exact")
    assert work.bytes == 4 * 256 * (2 * rows + 256)


def test_dlight_softmax():
    func = from_tensor(topi.nn.softmax(te.placeholder((8, 100))))
    work = count(with_dlight(func, dlight.gpu.GeneralReduction()))
    assert (work.special_ops, work.bytes, work.quality) == (2 * 800, 8 * 800, "exact")


def fragment(name, scope, dtype="float16"):
    return f'{name} = T.alloc_buffer((16, 16), "{dtype}", scope="{scope}")'


def on_a_warp(*lines):
    head = ['b = T.launch_thread("blockIdx.x", 2)', 't = T.launch_thread("threadIdx.x", 32)']
    half = {"A": ((32, 64), "float16"), "B": ((16, 64), "float16")}
    return analyse(kernel("\n".join([*head, *lines]), **half, C=(32, 16)))


def test_wmma_counts_once_for_each_warp():
    counted = on_a_warp(
        fragment("X", "wmma.matrix_a"),
        fragment("Y", "wmma.matrix_b"),
        fragment("Z", "wmma.accumulator", "float32"),
        "T.tvm_fill_fragment(Z.data, 16, 16, 16, 0, T.float32(0))",
        "for k in range(4):",
        " T.tvm_load_matrix_sync(X.data, 16, 16, 16, 0, T.address_of(A[b * 16, k * 16]), 64,"
        ' "row_major")',
        ' T.tvm_load_matrix_sync(Y.data, 16, 16, 16, 0, B.access_ptr("r", offset=k * 16), 64,'
        ' "col_major")',
        " T.tvm_mma_sync(Z.data, 0, X.data, 0, Y.data, 0, Z.data, 0)",
        "T.tvm_store_matrix_sync(Z.data, 16, 16, 16, 0, T.address_of(C[b * 16, 0]), 16,"
        ' "row_major")',
    )
    work, traits = counted.work, counted.traits
    assert (work.flops, work.quality) == (2 * 32 * 16 * 64, "exact")
    assert (work.bytes, work.accessed_bytes) == (4096 + 2048 + 2048, 4096 + 2 * 2048 + 2048)
    assert (traits.dtype, traits.tensor_unit, traits.opaque) == ("float16", True, False)
    assert (traits.sum_dtype, work.useful_ops) == ("float32", work.flops)


def test_mma_counts_once_for_each_warp():
    counted = on_a_warp(
        *(fragment(name, "warp") for name in "XYZ"),
        f'T.evaluate(T.call_intrin("float32", "{mma_name()}", "m16n8k16", "row", "col", "fp16",'
        ' "fp16", "fp32", X.data, 0, Y.data, 0, Z.data, 0, T.bool(False)))',
    )
    assert (counted.work.flops, counted.work.quality) == (2 * 2 * 16 * 8 * 16, "exact")
    assert (counted.traits.dtype, counted.traits.tensor_unit) == ("float16", True)
    assert counted.traits.sum_dtype == "float32"


def mma_name():
    (name,) = {"tirx.ptx_legacy.mma", "tirx.ptx.mma_legacy"} & set(tvm.ir.Op.list_op_names())
    return name


@pytest.mark.parametrize(
    "update",
    [
        'llvm("avx512.vpdpbusd.512", C[lanes], T.reinterpret("int32x16", a),'
        ' T.reinterpret("int32x16", b), dtype="int32x16")',
        'C[lanes] + llvm("avx512.pmaddw.d.512", llvm("avx512.pmaddubs.w.512", a, b,'
        ' dtype="int16x32"), T.broadcast(T.int16(1), 32), dtype="int32x16")',
    ],
)
def test_x86_dot_products(update):
    for name in ("vpdpbusd.512", "pmaddw.d.512", "pmaddubs.w.512"):
        spelled = f'T.call_llvm_pure_intrin(T.llvm_lookup_intrinsic_id("llvm.x86.avx512.{name}")'
        update = update.replace(f'llvm("avx512.{name}"', spelled)
    body = f"""
    a: T.let = A[T.ramp(0, 1, 64)]
    b: T.let = B[0, T.ramp(0, 1, 64)]
    C[lanes] = {update}
    """.replace("lanes", "T.ramp(0, 1, 16)")
    counted = analyse(kernel(body, A=((64,), "uint8"), B=((16, 4), "int8"), C=((16,), "int32")))
    assert (counted.work.int_ops, counted.work.bytes) == (2 * 16 * 4, 4 * 64)
    assert (counted.traits.dtype, counted.traits.tensor_unit) == ("int8", True)


def test_dp4a():
    vectors = "A[T.ramp(4 * i, 1, 4)], A[T.ramp(0, 1, 4)]"
    body = f'for i in range(8):\n C[i] = T.call_pure_extern("int32", "__dp4a", {vectors}, C[i])'
    work = count(kernel(body, A=((32,), "int8"), C=((8,), "int32")))
    assert (work.int_ops, work.flops, work.quality) == (64, 0, "exact")


def test_a_new_instruction_is_one_row(monkeypatch):
    func = kernel('C[0] = T.call_pure_extern("int32", "dot2", C[1], C[0])', C=((2,), "int32"))
    assert count(func).quality == "unknown"
    table = (*intrinsics.DOT_PRODUCTS, intrinsics.DotProduct("dot2", "int16", 4))
    monkeypatch.setattr(calls, "DOT_PRODUCTS", table)
    assert (count(func).int_ops, count(func).quality) == (4, "exact")


@pytest.mark.parametrize(("form", "flops"), [("f32.16x16x4f32", 2 * 16 * 16 * 4), ("f32", None)])
def test_mfma_counts_once_for_64_threads(form, flops):
    body = f"""
    t = T.launch_thread("threadIdx.x", 128)
    T.call_extern("float32", "llvm.amdgcn.mfma.{form}")"""
    assert count(kernel(body, A=(1,))).flops == (flops and 2 * flops)
