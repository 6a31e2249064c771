"""The time of the VM's own loop in the user's runs, which all had the hook on them."""

import math
import statistics
from collections.abc import Sequence

from ...tvm_glue.empty_calls import EmptyCall
from .backlog import Batch
from .call_stats import Sample

# The most that the native hook adds between its readings, with cold caches. It reads the clock too.
_HOOK_NS_A_CALL, _HOOK_NS_A_RUN, _CLOCK_READINGS = 1000, 200_000, 3


def observed_loop(
    batches: Sequence[Batch], empty: EmptyCall, *, native: bool
) -> dict[Batch, Sample]:
    """A sample for each batch of one entry that has calls.

    Most of the time between two readings is the hook's own. So the loop gets what it takes for as
    many empty calls, and what a typical run spent there beyond all that the hook can explain.
    """
    sizes, beyond_ns = {}, []
    hook_ns = _HOOK_NS_A_CALL + _CLOCK_READINGS * empty.reading_ns
    for batch in batches:
        if batch.totals:
            runs, (calls, read_ns) = (
                _runs(batch),
                map(sum, zip(*batch.totals.values(), strict=True)),
            )
            sizes[batch] = runs, calls
            between_ns = 1e9 * batch.seconds - read_ns - calls * hook_ns
            beyond_ns.append(between_ns / runs - _HOOK_NS_A_RUN)
    is_typical = native and len(beyond_ns) > 1  # A single run may have waited for a CPU.
    typical_ns = max(0.0, statistics.median_low(beyond_ns)) if is_typical else 0.0
    return {
        batch: Sample(runs, (calls / runs * empty.loop_ns + typical_ns) / 1e3)
        for batch, (runs, calls) in sizes.items()
    }


def _runs(batch: Batch) -> int:
    """Where a time_evaluator does not tell, each row's calls are still a multiple of its runs."""
    runs = max(batch.runs, 1)
    if not batch.runs_estimated:
        return runs
    common = math.gcd(*(calls for calls, _ in batch.totals.values()))
    divisors = (common // n for n in range(1, 2 + 2 * common // runs) if common % n == 0)
    return min(divisors, key=lambda divisor: abs(math.log(divisor / runs)))
