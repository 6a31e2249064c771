"""What each kernel does with the model's weights, by the arguments of its call sites."""

import collections
import functools
from collections.abc import Mapping, Sequence

from ...core.findings import WeightUse
from ...core.layers import CallSite, Value
from ...core.work import TensorSpec
from ...counting.signature import parameters
from ...tvm_glue.tensors import spec_bytes
from .call_stats import CallStats
from .run import Run

_Input = tuple[TensorSpec, Value]


def weight_uses(
    run: Run, producers: Mapping[CallStats, Sequence[CallStats]]
) -> dict[CallStats, WeightUse]:
    only: collections.Counter[CallStats] = collections.Counter()
    weights: dict[CallStats, set[_Input]] = collections.defaultdict(set)
    is_static = functools.cache(_is_static)
    for entry in run.entries:
        sites = [(stats, at.site, at.calls) for (stats, _), at in entry.sites.items() if at.site]
        # A function with no other inputs, such as `transform_params`, is there to prepare weights.
        if all(_only_weights(_reads(stats, site)) for stats, site, _ in sites if stats.build):
            continue
        for stats, site, calls in sites:
            reads = _reads(stats, site)
            weights[stats].update(read for read in reads if read[1].from_weights)
            if _only_weights(reads) and not _has_state(stats, site) and is_static(stats):
                only[stats] += calls

    def widens(stats: CallStats, seen: set[CallStats]) -> bool:
        """Whether its result is int32 and comes from 8-bit weights alone, by any route."""
        if not only[stats] or stats in seen or not _int32_bytes_written(stats):
            return False
        seen.add(stats)
        narrow = any(spec.dtype in ("int8", "uint8") for spec, _ in weights[stats])
        return narrow or any(widens(earlier, seen) for earlier in producers.get(stats, ()))

    def widened_bytes(stats: CallStats) -> int:
        if widens(stats, set()):
            return _int32_bytes_written(stats)
        wide = [(spec, value) for spec, value in weights[stats] if spec.dtype == "int32"]
        if not wide or stats.traits.elementwise or stats.traits.dtype != "int32":
            return 0
        made = any(widens(earlier, set()) for earlier in producers.get(stats, ()))
        sizes = (spec_bytes(s) for s, v in wide if v.fits_8_bits or (made and not v.is_weight))
        return max(sizes, default=0)

    def largest(stats: CallStats) -> TensorSpec | None:
        return max(
            sorted((spec for spec, _ in weights[stats]), key=str), key=spec_bytes, default=None
        )

    return {s: WeightUse(only[s], widened_bytes(s), largest(s)) for s in list(weights)}


def _reads(stats: CallStats, site: CallSite) -> list[_Input]:
    if stats.build is None or len(site.arguments) != len(stats.arguments):
        return []
    arguments = enumerate(zip(stats.arguments, site.arguments, strict=True))
    return [
        (spec, value)
        for at, (spec, value) in arguments
        if isinstance(spec, TensorSpec) and stats.traits.may_read(at)
    ]


def _only_weights(reads: Sequence[_Input]) -> bool:
    return bool(reads) and all(value.from_weights for _, value in reads)


def _has_state(stats: CallStats, site: CallSite) -> bool:
    """Whether it updates a weight in place, or may do anything."""
    traits = stats.traits
    updates = any(v.from_weights and traits.may_write(at) for at, v in enumerate(site.arguments))
    return traits.opaque or updates


def _is_static(stats: CallStats) -> bool:
    """Whether it takes no number and no size from the run."""
    assert stats.build is not None
    shapes = (param.shape for param in parameters(stats.build.functions[stats.function]))
    return all(shape is not None and all(isinstance(n, int) for n in shape) for shape in shapes)


def _int32_bytes_written(stats: CallStats) -> int:
    return sum(
        spec_bytes(spec)
        for at, spec in enumerate(stats.arguments)
        if isinstance(spec, TensorSpec) and spec.dtype == "int32" and stats.traits.may_write(at)
    )
