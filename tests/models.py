"""Small modules and kernels whose work is plain to see, and roofs with round numbers."""

import numpy as np
import tvm
from tvm import relax, te
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

from tvm_roofline_widget.data.roofs import ComputeRoof, MemoryRoof, Roofs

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
