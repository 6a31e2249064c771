"""Counts the calls of a walk from their small integer tensors, where those can be fetched."""

from collections.abc import Mapping

from ...core.rows import Amounts
from ...core.work import Argument, Tables
from ..capture.call_stats import CallStats
from ..capture.sites import SiteCalls
from ..capture.variants import small_integers
from .memory import Fetch
from .values import KernelCall, Operand


class TableCalls:
    """A row keeps the counts of its shapes unless the tables of all its calls can be had."""

    def __init__(self, fetch: Fetch | None) -> None:
        self._fetch = fetch
        self._calls: dict[CallStats, list[tuple[int, KernelCall | None]]] = {}

    def add(self, stats: CallStats, pc: int, call: KernelCall | None) -> None:
        """`call` is None if it may not be made, or if its shapes are not known."""
        if self._fetch:
            self._calls.setdefault(stats, []).append((pc, call))

    def count(self, sites: Mapping[tuple[CallStats, int], SiteCalls]) -> dict[CallStats, Amounts]:
        """Give each site the amounts of the calls that were added, and return each row's."""
        totals: dict[CallStats, Amounts] = {}
        while self._calls:
            stats, calls = self._calls.popitem()
            read = []
            for pc, call in calls:
                if (found := self._read(call)) is None:
                    break  # The row keeps its counts, so the rest need not be fetched.
                read.append((pc, *found))
            if stats.variants is None or len(read) < len(calls):
                continue
            for pc, arguments, tables in read:
                variant, site = stats.variants.of(arguments, tables), sites[stats, pc]
                variant.calls += 1
                amounts = variant.amounts(1)
                site.amounts = amounts.plus(site.amounts)
                totals[stats] = amounts.plus(totals.get(stats))
        return totals

    def _read(self, call: KernelCall | None) -> tuple[tuple[Argument, ...], Tables] | None:
        if call is None or call.stats.build is None or self._fetch is None:
            return None
        arguments = tuple(x.spec if isinstance(x, Operand) else x for x in call.operands)
        wanted = small_integers(arguments) & call.stats.build.analysis(call.stats.function).tables
        data = {
            at: self._fetch(operand)
            for at, operand in enumerate(call.operands)
            if at in wanted and isinstance(operand, Operand)
        }
        if any(tensor is None for tensor in data.values()):
            return None
        return arguments, tuple((at, tensor.numpy().tobytes()) for at, tensor in data.items())
