"""Rules about the loops of a CPU kernel. Each gives a fault, or None if it does not apply."""

from ...core.words import duration, number, plural
from .case import Case, Fault

_LONG_STRIDE = 8
_TILED_EXTENT = 32
"""A strided loop this short leaves its cache lines in L1 for the next pass."""
_CACHED_BYTES = 256 * 1024
_LEAST_ACCUMULATORS = 4
"""In registers. With fewer, each multiply-add waits for the one before."""
_REUSING_INTENSITY = 4
"""Operations a byte. Below this, a tile has no operands to share."""
_PACKING_INTENSITY = 12
"""Below this, a copied panel is read too few times to repay the copy."""
_FAR_BYTES = 1024
_PEELED_PCT = 40
_WORTH_THREADS_US = 20
_IDLE_GAIN = 1.3


def strided(case: Case) -> Fault | None:
    traits, nest = case.traits, case.nest
    if traits.inner_stride < _LONG_STRIDE or traits.tensor_unit:
        return None
    buffer = case.buffer(traits.strided_buffer)
    cause = f"its innermost loop strides {traits.inner_stride:,} elements through {buffer}"
    if nest.accumulators is None:
        tiled = nest.inner_extent is not None and nest.inner_extent <= _TILED_EXTENT
        if tiled or (case.row.bytes or 0) < _CACHED_BYTES:
            return None
        step = "tile the two loops, with `sch.split` and `sch.reorder`"
    elif not case.at_scalar_pace:
        return None
    elif nest.inner_reduces:
        step = "move the loop over that operand's last axis inside it, with `sch.reorder`"
    else:
        step = "read from a transposed copy, with `sch.cache_read` and `sch.transform_layout`"
    return Fault(cause, step)


def serial_reduction(case: Case) -> Fault | None:
    # LLVM may reorder a sum of integers, but not one of floats.
    if not (_scalar(case) and case.nest.inner_reduces and "float" in (case.traits.dtype or "")):
        return None
    return Fault(
        "its innermost loop is a reduction that LLVM must keep in order, so it is not vectorised "
        f"({number(case.gflop_per_s)} GFLOP/s)",
        "`sch.split` and `sch.rfactor` it, then `sch.vectorize` the partial sums",
    )


def not_vectorised(case: Case) -> Fault | None:
    # A kernel that waits for memory or for a math library is as slow with vectors as without.
    if not _scalar(case) or case.row.bound != "compute" or case.nest.math:
        return None
    if case.nest.inner_reduces:
        return None
    return Fault(
        f"it is not vectorised, and its {number(case.gflop_per_s)} GFLOP/s are those of "
        "scalar code",
        "`sch.vectorize` its innermost loop, or a part that you `sch.split` off",
        in_schedule=True,
    )


def _scalar(case: Case) -> bool:
    return case.traits.vector_lanes == 1 and case.lanes > 1 and case.at_scalar_pace


def no_register_tile(case: Case) -> Fault | None:
    held = case.nest.accumulators
    if held is None or case.row.bound != "compute" or case.traits.tensor_unit or case.lanes == 1:
        return None
    if (case.row.intensity or 0) < _REUSING_INTENSITY:
        return None
    registers = case.rules.registers(case.finding) if case.rules else None
    if registers and held > registers * case.lanes:
        outputs = f"{held:,} outputs" if case.nest.inner_extent else "a whole row of outputs"
        cause = f"each step of its reduction updates {outputs}, too many for the registers"
    elif held < _LEAST_ACCUMULATORS * case.lanes:
        cause = (
            f"each step of its reduction updates only {plural(held, 'output')}, "
            "and waits for the step before"
        )
    else:
        return None
    return Fault(
        cause,
        "`sch.split` off a tile of outputs that fills most registers, `sch.reorder` it inside the "
        "reduction, `sch.unroll` and `sch.vectorize` it, then `sch.decompose_reduction`",
    )


def undecomposed(case: Case) -> Fault | None:
    # LLVM often peels the test off by itself, and then the kernel is faster than this.
    if case.own_efficiency_pct > _PEELED_PCT or case.row.bound != "compute":
        return None
    if not case.nest.initialises_inside or case.traits.vector_lanes == 1:
        return None
    return Fault(
        f"each step of its reduction tests whether to clear its {case.nest.accumulators:,} outputs",
        "clear them once, with `sch.decompose_reduction`",
        in_schedule=True,
    )


def unpacked_operand(case: Case) -> Fault | None:
    nest = case.nest
    if case.traits.vector_lanes == 1 or (case.row.intensity or 0) < _PACKING_INTENSITY:
        return None
    if nest.reduction_stride * case.element_bits // 8 < _FAR_BYTES or case.traits.tensor_unit:
        return None
    return Fault(
        f"each step of its reduction jumps {nest.reduction_stride:,} elements in "
        f"{case.buffer(nest.reduction_operand)}, which wastes the cache",
        "copy the panel that its tiles share, with `sch.cache_read` and `sch.compute_at`",
        in_schedule=True,
    )


def idle_threads(case: Case) -> Fault | None:
    if case.threads / case.busy_threads < _IDLE_GAIN or case.time_us < _WORTH_THREADS_US:
        return None
    tasks = case.traits.parallel_tasks
    if tasks <= 1:
        # TVM refuses to make a loop parallel once the reduction in it is decomposed.
        when = ", before any `sch.decompose_reduction`" if case.nest.accumulators else ""
        return Fault(
            f"it has no parallel loop, so its {duration(case.time_us)} are spent on 1 of "
            f"{case.threads} threads",
            f"`sch.parallel` an outer output loop{when}",
            in_schedule=True,
        )
    return Fault(
        f"its parallel loop has too few tasks, {tasks}, to keep {case.threads} threads busy",
        "`sch.fuse` more outer loops into it before `sch.parallel`",
        in_schedule=True,
    )
