"""For each rule, real kernels with the fault and with the advised fix.

test_rules.py checks the advice on them, and benchmarks/advice.py times them.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import tvm
from tvm import relax, te, topi
from tvm.s_tir import Schedule

from tests.models import module_of
from tvm_roofline_widget.counting.signature import bind_arguments
from tvm_roofline_widget.optimizer.rewrites.registry import REWRITES
from tvm_roofline_widget.optimizer.rules.candidates import candidates
from tvm_roofline_widget.optimizer.rules.cpu import Cpu
from tvm_roofline_widget.tvm_glue.unscheduled import SEE_SCHEDULING

N = 256
CPU = Cpu(vector_bits=256, registers=16, cache_bytes=512 << 10, threads=1)


@dataclass(frozen=True)
class Pair:
    says: str
    """Words that the advice has for the fault, and not after the fix."""
    step: str
    """The next step that it names, and that `fixed` takes."""
    faulty: Callable[[], object]
    fixed: Callable[[], object]
    time_us: float
    """About what the faulty kernel takes."""
    threads: int = 1
    work_ratio: int = 1
    """How many times more work a call does after the fix."""
    faulty_options: dict = field(default_factory=dict)


def matmul(n=N, transposed=False):
    a, b = te.placeholder((n, n), name="A"), te.placeholder((n, n), name="B")
    k = te.reduce_axis((0, n), "k")
    c = te.compute(
        (n, n), lambda i, j: te.sum(a[i, k] * (b[j, k] if transposed else b[k, j]), k), name="C"
    )
    return Schedule(te.create_prim_func([a, b, c]))


def reordered(sch):
    i, j, k = sch.get_loops("C")
    sch.reorder(i, k, j)
    return sch


def tiled(sch, rows=4, columns=16, block="C", tasks=None, packed=False):
    *_, i, j, k = sch.get_loops(block)
    i_outer, i_inner = sch.split(i, [None, rows])
    j_outer, j_inner = sch.split(j, [None, columns])
    sch.reorder(j_outer, i_outer, k, i_inner, j_inner)
    sch.unroll(i_inner)
    sch.vectorize(j_inner)
    if packed:
        sch.compute_at(sch.cache_read(block, 1, "local"), j_outer)
    if tasks:
        sch.parallel(sch.split(sch.fuse(j_outer, i_outer), [tasks, None])[0])
    sch.decompose_reduction(block, k)
    return sch


def unary(compute, shape=(N, N)):
    x = te.placeholder(shape, name="X")
    return Schedule(te.create_prim_func([x, compute(x)]))


def row_sums():
    return unary(lambda x: topi.sum(x, axis=1), (N, 1024))


def matrix_vector():
    w, x = te.placeholder((768, 768), name="W"), te.placeholder((768,), name="X")
    k = te.reduce_axis((0, 768), "k")
    return Schedule(
        te.create_prim_func([w, x, te.compute((768,), lambda i: te.sum(w[i, k] * x[k], k))])
    )


def linear_layer():
    """As PyTorch's importer writes it, with the weight as a parameter."""
    op = relax.op
    module = module_of(lambda x, w: op.matmul(x, op.permute_dims(w)), x=(1, 1024), w=(1024, 1024))
    module["main"] = module["main"].with_attr("num_input", 1)
    return module


def quantised_layer():
    w = relax.const(np.random.default_rng(0).integers(-128, 128, (1024, 1024), "int8"))
    return module_of(
        lambda x: relax.op.matmul(x.astype("int32"), w.astype("int32")), x=((1, 1024), "int8")
    )


def unrolled(*, vectorised):
    """A tile whose reduction is not decomposed."""
    sch = matmul()
    i, j, k = sch.get_loops("C")
    (i_outer, i_inner), (j_outer, j_inner) = sch.split(i, [None, 4]), sch.split(j, [None, 16])
    sch.reorder(j_outer, i_outer, k, i_inner, j_inner)
    sch.unroll(i_inner)
    if vectorised:
        sch.vectorize(j_inner)
    return sch


def chain():
    return unary(lambda x: topi.nn.relu(topi.add(topi.multiply(x, x), x)) * 3.0, (1024, 1024))


def inlined(sch):
    for block in sch.get_child_blocks(sch.get_sblock("root"))[:-1]:
        sch.compute_inline(block)
    return sch


def model(compute, shape=(1024, 1024)):
    x = relax.Var("x", relax.TensorType(shape, "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        with builder.dataflow():
            result = builder.emit_output(compute(x))
        builder.emit_func_output(result)
    return builder.finalize()


def elementwise_model():
    return model(lambda x: relax.op.nn.relu(x * x + x) - x)


def fused_and_inlined():
    module = relax.get_pipeline("zero")(elementwise_model())
    (name,) = (v.name_hint for v in module.get_global_vars() if v.name_hint != "main")
    module[name] = inlined(Schedule(module[name])).mod["main"]
    return module


def square(size, parallel=False):
    sch = unary(lambda x: topi.multiply(x, x), (size,))
    if parallel:
        sch.parallel(sch.get_loops("T_multiply")[0])
    return sch


def matmul_model():
    return relax.get_pipeline("zero")(model(lambda x: relax.op.matmul(x, x) + x, (N, N)))


def with_database(module):
    """The module after a database that holds a schedule for the kernel of `matmul_model`."""
    from tvm.s_tir import meta_schedule as ms

    target = tvm.target.Target.from_device("cpu")
    database = ms.database.MemoryDatabase()
    (task,) = ms.relax_integration.extract_tasks(matmul_model(), target)
    kernel = task.dispatched[0]
    trace = tiled(Schedule(kernel), block="matmul").trace
    workload = database.commit_workload(kernel)
    database.commit_tuning_record(ms.database.TuningRecord(trace, workload, [1e-3], target))
    with target, database:
        return relax.transform.MetaScheduleApplyDatabase()(module)


def unfused_matmul_model():
    return relax.transform.LegalizeOps()(model(lambda x: relax.op.matmul(x, x) + x, (N, N)))


def upsampled(phases):
    """A transposed 4x4 convolution of stride 2: TVM's, or one with 2x2 taps for each output."""
    x, w = te.placeholder((1, 16, 16, 16), name="X"), te.placeholder((16, 16, 4, 4), name="W")
    if not phases:
        y = topi.nn.conv2d_transpose_nchw(x, w, (2, 2), 1, "float32", (0, 0))
        return te.create_prim_func([x, w, y])
    edged = topi.nn.pad(x, (0, 0, 1, 1))
    c, a, b = (te.reduce_axis((0, extent)) for extent in (16, 2, 2))

    def output(n, o, i, j):
        tap = w[c, o, (i + 1) % 2 + 2 * a, (j + 1) % 2 + 2 * b]
        return te.sum(edged[n, c, (i + 3) // 2 - a, (j + 3) // 2 - b] * tap, [c, a, b])

    return te.create_prim_func([x, w, te.compute((1, 16, 32, 32), output)])


def scaled_columns(scale, table):
    """Each column's scale is worked out for every row, or once."""
    x, v = te.placeholder((64, N), name="X"), te.placeholder((N,), name="V")
    scales = te.compute((N,), lambda j: scale(v[j]))
    y = te.compute(x.shape, lambda i, j: x[i, j] * (scales[j] if table else scale(v[j])))
    return te.create_prim_func([x, v, y])


def polynomial(x):
    return functools.reduce(lambda total, k: total * x + float(k), range(1, 17), x)


def _recomputed(says, scale, time_us):
    faulty, fixed = (functools.partial(scaled_columns, scale, table) for table in (False, True))
    return Pair(says, "te.compute", faulty, fixed, time_us)


def few_rows(tile):
    """A matmul of 4 rows, which are padded to the tile."""
    a, b = te.placeholder((4, N), name="A"), te.placeholder((N, N), name="B")
    with SEE_SCHEDULING.held():
        sch = Schedule(te.create_prim_func([a, b, topi.matmul(a, b)]))
    if tile > 4:
        sch.pad_einsum("T_matmul", [tile, 1, 1])
    return tiled(sch, block="T_matmul")


def _by_rule(says, faulty, time_us):
    """Its fix is the first candidate of the schedule rules."""

    def fixed():
        func = faulty().mod["main"]
        return next(candidates(func, bind_arguments(func), CPU)).schedule

    return Pair(says, "`suggest()` tries that", faulty, fixed, time_us)


def _in_graph(says, faulty, time_us):
    """Its fix is the rewrites that `optimize` makes before it schedules."""

    def fixed():
        return functools.reduce(lambda mod, step: step(mod), REWRITES.values(), faulty())

    return Pair(says, "`optimize(mod)`", faulty, fixed, time_us)


def _math(name, slow, fast, time_us):
    return Pair("math functions", name, lambda: unary(slow), lambda: unary(fast), time_us)


# Rules that speak in the kernel's row.
ROW = {
    "unscheduled": _by_rule("unscheduled", matmul, 20e3),
    "strided reduction": _by_rule("strides 256 elements through `B`", matmul, 20e3),
    "strided operand": _by_rule(
        "strides 256 elements through `B`", lambda: reordered(matmul(transposed=True)), 15e3
    ),
    "strided transpose": _by_rule(
        "strides 1,024 elements through `X`", lambda: unary(topi.transpose, (1024, 1024)), 4e3
    ),
    "not vectorised": Pair(
        "not vectorised",
        "sch.vectorize",
        lambda: unrolled(vectorised=False),
        lambda: unrolled(vectorised=True),
        20e3,
    ),
    "undecomposed reduction": Pair(
        "tests whether to clear its 64 outputs",
        "sch.decompose_reduction",
        lambda: unrolled(vectorised=True),
        lambda: tiled(matmul()),
        1500,
    ),
    "serial reduction": _by_rule("not vectorised", row_sums, 200),
    "matrix-vector": _by_rule("not vectorised", matrix_vector, 400),
    "tile too large": _by_rule("updates 640 outputs", lambda: reordered(matmul(640)), 23e3),
    "tile too small": Pair(
        "only 8 outputs", "sch.unroll", lambda: tiled(matmul(), 1, 8), lambda: tiled(matmul()), 2e3
    ),
    "unpacked operand": Pair(
        "jumps 512 elements in `B`",
        "sch.cache_read",
        lambda: tiled(matmul(512)),
        lambda: tiled(matmul(512), packed=True),
        5e3,
    ),
    "no parallel loop": Pair(
        "no parallel loop",
        "sch.parallel",
        lambda: tiled(matmul()),
        lambda: tiled(matmul(), tasks=16),
        400,
        threads=2,
    ),
    "too few tasks": Pair(
        "too few tasks, 3,",
        "sch.fuse",
        lambda: tiled(matmul(192), tasks=3),
        lambda: tiled(matmul(192), tasks=48),
        130,
        threads=2,
    ),
    "large scratch": _by_rule("12.6 MB of inter", chain, 700),
    "exp": _math("topi.fast_exp", topi.exp, topi.fast_exp, 250),
    "tanh": _math("topi.fast_tanh", topi.tanh, topi.fast_tanh, 600),
    "erf": _math("topi.fast_erf", topi.erf, topi.fast_erf, 600),
    "softmax": _math("topi.nn.fast_softmax", topi.nn.softmax, topi.nn.fast_softmax, 350),
    "inserted zeros": Pair(
        "About 75% of its work is on inserted zeros",
        "4 smaller convolutions",
        lambda: upsampled(phases=False),
        lambda: upsampled(phases=True),
        3e3,
    ),
    "padded by its schedule": Pair(
        "4,194,304 operations where 524,288 would do",
        "tiles that divide",
        lambda: few_rows(32),
        lambda: few_rows(4),
        60,
    ),
    "recomputed": _recomputed("516,096 of its 540,672 operations repeat", polynomial, 10),
    "recomputed math": _recomputed("16,128 of its 16,384 calls to math", te.exp, 60),
    "worth fusing": Pair(
        "elementwise, and moves", 'get_pipeline("zero")', elementwise_model, fused_and_inlined, 200
    ),
    "only weights": _in_graph("reads only weights", linear_layer, 4e3),
    "widened weights": _in_graph("widened to int32", quantised_layer, 4e3),
    "too small": Pair(
        "too small", "larger batch", lambda: square(16), lambda: square(4096), 0.3, work_ratio=256
    ),
    "too small for threads": Pair(
        "drop its", "sch.parallel", lambda: square(64, True), lambda: square(64), 1, threads=2
    ),
}

# Rules that speak in the report's warnings.
RUN_WIDE = {
    "database matched nothing": Pair(
        "Every kernel is unscheduled",
        "it matched nothing",
        lambda: with_database(unfused_matmul_model()),
        lambda: with_database(matmul_model()),
        20e3,
    ),
    "generic target": Pair(
        "The target is generic",
        'Target.from_device("cpu")',
        lambda: tiled(matmul()),
        lambda: tiled(matmul()),
        1e3,
        faulty_options={"target": "llvm"},
    ),
}
