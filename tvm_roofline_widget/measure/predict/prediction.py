"""Records the calls of a static walk, and which of them are uncertain."""

import collections
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...core.layers import CallSite
from ...core.rows import Amounts, Kind, Tokens, computes
from ...core.words import listed
from ...core.work import Argument, Counted, Tables, Traits, unknown_work
from ...tvm_glue.tensors import spec_bytes
from ..capture.build import Build
from ..capture.call_stats import CallStats
from ..capture.kinds import PURE_EXTERNS
from ..capture.liveness import Liveness, Span
from ..capture.run import BatchTotals, Entry, Run, SiteCalls
from ..capture.variants import small_integers
from .memory import Fetch
from .values import Allocation, KernelCall, Operand, Tensor, Written, as_argument, as_operand

BRANCH = "a branch depends on data, so both its arms are listed, and `calls` is an upper bound"
RECURSION = (
    "a recursion depends on data or runs very deep, so `calls` covers only its first rounds, and "
    "nothing is counted"
)
SHAPE = "a shape depends on data, or a loop on a scalar input, so nothing is counted"
_ONLY_A_RUN = "a branch or a shape depends on data, so only a run can tell"


class Location(NamedTuple):
    """A call site, and the number that stands for its program counter."""

    pc: int
    site: CallSite | None


NOWHERE = Location(-1, None)


class Prediction:
    """The Run that a hook would have recorded, less its times."""

    def __init__(self, build: Build, fetch: Fetch | None = None) -> None:
        """With `fetch`, kernels are counted from their small integer tensors, as in a run."""
        self.run = Run()
        self.kernel_calls: dict[CallStats, KernelCall] = {}
        """The first call of each kernel's row whose shapes are known."""
        self.every_kernel_call: list[KernelCall] = []
        """All the calls whose shapes are known, in order."""
        self.recorded: list[CallStats] = []
        self.bad_values: list[str] = []
        """What an imported model would raise for the values in its inputs."""
        self.liveness = Liveness()
        self._sites: dict[tuple[CallStats, int], SiteCalls] = {}
        self._build, self._fetch = build, fetch
        self._with_tables: dict[CallStats, list[tuple[int, KernelCall | None]]] = {}
        """The pc of each call that tables may decide, and the call if it is certain and known."""
        self._uncertain: dict[str, dict[CallStats, None]] = {BRANCH: {}, RECURSION: {}, SHAPE: {}}

    def record(
        self,
        name: str,
        arguments: Sequence[Any],
        result: Any = None,
        location: Location = NOWHERE,
        certain: bool = True,
        kind: Kind | None = None,
        cache_tables: Tables | None = None,
    ) -> CallStats:
        """Record one call. It has `cache_tables` if a KV cache makes it."""
        tensors = {at: value for at, value in enumerate(arguments) if isinstance(value, Tensor)}
        on_cpu = all(tensor.on_cpu for tensor in tensors.values())
        described = tuple(map(as_argument, arguments))
        stats = self.run.stats([self._build], None, name, described, on_cpu=on_cpu, kind=kind)
        stats.calls, stats.in_cache = stats.calls + 1, cache_tables is not None
        self.recorded.append(stats)
        made = {-1: result} if isinstance(result, Tensor) else {}
        self._follow(stats, *location, tensors | made)
        if stats.kind == "alloc":
            stats.add_allocated(1, _allocated(arguments, result))
        if not computes(stats.kind):
            return stats
        if not certain:
            self.mark_uncertain([stats], BRANCH)
        self.run.history.append((stats, {at: tensor.address for at, tensor in tensors.items()}))
        if name in PURE_EXTERNS:
            return stats
        call = self._kernel_call(stats, arguments) if stats.kind == "kernel" else None
        if cache_tables is None and stats.variants and self._fetch:
            self._with_tables.setdefault(stats, []).append((location.pc, call if certain else None))
        elif cache_tables is not None and stats.calls == 1 and stats.build:
            # Every layer has the same tables.
            tables = stats.build.analysis(name).needed_of(cache_tables)
            stats.as_run = stats.build.count(name, stats.arguments, tables)
        for position, tensor in tensors.items():
            if call is None or stats.traits.may_write(position):
                traced = call and certain and tensor.whole
                tensor.contents.source = Written(call, position) if call and traced else None
        return stats

    def end_entry(
        self, name: str, kernel: CallStats | None = None, tokens: Tokens | None = None
    ) -> None:
        """Close an entry, after its calls. A module has either one model to walk, or kernels."""
        calls = collections.Counter([kernel] if kernel else self.recorded)
        entry = Entry(name, kernel, runs=1, calls=calls)
        rows = {stats: (count, 0.0) for stats, count in calls.items()}
        amounts = self._count_from_tables()
        entry.batches.append(BatchTotals(len(self.run.entries), 1, rows, amounts, tokens))
        if kernel:
            self.run.history.clear()  # Each kernel stands alone.
        else:
            entry.sites, entry.walked = self._sites, self.liveness
        self.run.entries.append(entry)

    def _count_from_tables(self) -> dict[CallStats, Amounts]:
        """Give each site its calls' amounts, in the rows where all calls' tables can be fetched."""
        totals: dict[CallStats, Amounts] = {}
        while self._with_tables:
            stats, calls = self._with_tables.popitem()
            # If one is missing, the row keeps the counts of its shapes: fetch no more.
            read = list(itertools.takewhile(bool, (self._fetch_tables(call) for _, call in calls)))
            if stats.variants and len(read) == len(calls):
                for (pc, _), found in zip(calls, filter(None, read), strict=True):
                    variant, site = stats.variants.of(*found), self._sites[stats, pc]
                    variant.calls += 1
                    site.amounts = variant.amounts(1).plus(site.amounts)
                    totals[stats] = variant.amounts(1).plus(totals.get(stats))
        return totals

    def _fetch_tables(self, call: KernelCall | None) -> tuple[tuple[Argument, ...], Tables] | None:
        if call is None or call.stats.build is None or self._fetch is None:
            return None
        operands = {at: x for at, x in enumerate(call.operands) if isinstance(x, Operand)}
        arguments = tuple(x.spec if isinstance(x, Operand) else x for x in call.operands)
        wanted = small_integers(arguments) & call.stats.build.analysis(call.stats.function).tables
        data = {at: self._fetch(operands[at]) for at in sorted(wanted)}
        if any(tensor is None for tensor in data.values()):
            return None
        return arguments, tuple((at, tensor.numpy().tobytes()) for at, tensor in data.items())

    def _follow(
        self, stats: CallStats, pc: int, site: CallSite | None, tensors: dict[int, Tensor]
    ) -> None:
        if stats.kind != "vm":
            self._sites.setdefault((stats, pc), SiteCalls(site)).calls += 1
        spans = {at: Span(t.address, spec_bytes(t.spec)) for at, t in tensors.items() if t.spec}
        if len(spans) < len(tensors) and computes(stats.kind):
            self.liveness.unknown = _ONLY_A_RUN
        on_cpu = all(tensor.on_cpu for tensor in tensors.values())
        self.liveness.add_call(stats, pc, site, spans, on_cpu=on_cpu)

    def mark_uncertain(self, rows: Iterable[CallStats], cause: str) -> None:
        self.liveness.unknown = _ONLY_A_RUN
        self._uncertain[cause].update(dict.fromkeys(row for row in rows if row.kind != "vm"))

    def close(self) -> None:
        """Lower the quality of the uncertain rows' counts, and warn of them."""
        for cause, uncertain in self._uncertain.items():
            shown = [stats for stats in uncertain if computes(stats.kind)]
            for stats in shown:
                if stats.kind == "kernel":
                    stats.counted = stats.as_run = _uncertain_count(stats, cause)
            names = dict.fromkeys(stats.function for stats in shown)
            if names:
                self.run.note(
                    f"For {listed(names)}, {cause}. Only a run can tell: `profile` the module on "
                    "a CPU, with real inputs."
                )

    def _kernel_call(self, stats: CallStats, arguments: Sequence[Any]) -> KernelCall | None:
        if any(isinstance(value, Tensor) and value.spec is None for value in arguments):
            stats.counted = Counted(unknown_work(SHAPE), Traits())
            self.mark_uncertain([stats], SHAPE)
            return None
        operands = [as_operand(value) for value in arguments]
        if None in operands and stats.counted and stats.counted.work.quality == "unknown":
            self.mark_uncertain([stats], SHAPE)
        call = KernelCall(stats, tuple(operands))
        self.kernel_calls.setdefault(stats, call)
        self.every_kernel_call.append(call)
        return call


def _allocated(arguments: Sequence[Any], result: Any) -> int | None:
    if isinstance(result, Allocation):
        return result.size
    if isinstance(result, Tensor):
        return spec_bytes(result.spec) if result.spec else None
    return 8 * int(arguments[0])  # the heap for shapes


def _uncertain_count(stats: CallStats, cause: str) -> Counted:
    counted = stats.as_run
    assert counted is not None
    if counted.work.quality == "unknown":
        return counted
    if cause != BRANCH:
        return Counted(unknown_work(cause), counted.traits)
    reason = "; ".join(filter(None, (counted.work.reason, cause)))
    return replace(counted, work=replace(counted.work, quality="upper_bound", reason=reason))
