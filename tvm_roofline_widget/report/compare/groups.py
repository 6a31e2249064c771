"""Puts every row of two reports into exactly one group."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from ...data.rows import ReportData, Row, computes
from .kernel_rows import KernelRow
from .links import Links, finer_first, link

_TOLERANCE = 0.1
"""The share of a group's time that may belong to another, before the two are merged."""


@dataclass(eq=False)
class Group:
    """Rows that do the same job. Each pair holds what is before, and what is after."""

    rows: tuple[list[Row], list[Row]] = field(default_factory=lambda: ([], []))
    misplaced_us: list[float] = field(default_factory=lambda: [0.0, 0.0])
    """Time of shared rows that is counted here and belongs elsewhere, or the other way round."""


@dataclass(frozen=True)
class _Flow:
    """The share of one kernel's time that is spent on a job of another."""

    part: KernelRow
    whole: KernelRow
    side: int
    time_us: float


def group(before: ReportData, after: ReportData) -> list[Group]:
    """The groups, each with its rows in their reports' order."""
    homes, cut = _cluster(link(before, after))
    overheads: dict[tuple[str, str], Group] = defaultdict(Group)
    groups: dict[Group, None] = {}
    for side, report in enumerate((before, after)):
        for row in report.rows:
            if computes(row.kind):
                home = homes.get((side, row.name)) or Group()
            else:
                home = overheads[row.kind, _builtin(row.function)]
            home.rows[side].append(row)
            groups[home] = None
    for flow in cut:
        for side, kernel in ((flow.side, flow.part), (1 - flow.side, flow.whole)):
            homes[side, kernel.row.name].misplaced_us[flow.side] += flow.time_us
    return list(groups)


def _builtin(function: str) -> str:
    """The same for `vm.builtin.alloc_storage` and the `VM::AllocStorage` of old reports."""
    return re.sub(r"^vm(\.builtin\.|::)|_", "", function.lower())


def _cluster(links: Links) -> tuple[dict[tuple[int, str], Group], list[_Flow]]:
    """Join linked kernels, but leave out the links that carry too little time to matter.

    One `add` of 64 numbers can serve every convolution of a network. Following all its links
    would make them one group; so it joins the kernel that it serves most, and no more.
    """
    sides = {kernel: side for pair in links for side, kernel in enumerate(pair)}
    sets = _Sets(sides)
    flows = sorted(_flows(links), key=lambda flow: -flow.time_us)
    for flow in flows:
        if sets.alone(flow.part) or sets.alone(flow.whole):
            sets.join(flow.part, flow.whole)
    while True:
        between: dict[tuple[KernelRow, KernelRow, int], float] = defaultdict(float)
        for flow in flows:
            one, other = sets.find(flow.part), sets.find(flow.whole)
            if one is not other:
                between[one, other, flow.side] += flow.time_us
        joined = False
        for (one, other, side), time in sorted(between.items(), key=lambda item: -item[1]):
            if time >= _TOLERANCE * min(sets.time(one, side), sets.time(other, side)):
                joined |= sets.join(one, other)
        if not joined:
            break
    groups: dict[KernelRow, Group] = defaultdict(Group)
    homes = {(side, k.row.name): groups[sets.find(k)] for k, side in sides.items()}
    return homes, [flow for flow in flows if sets.find(flow.part) is not sets.find(flow.whole)]


def _flows(links: Links) -> list[_Flow]:
    """Each link with its time, taken on the side where it is a kernel of its own."""
    flows = []
    for (old, new), calls in links.items():
        part, whole = finer_first(old, new)
        time = (part.row.weight_us or 0.0) * min(1.0, float(calls / part.calls))
        flows.append(_Flow(part, whole, int(part is new), time))
    return flows


class _Sets:
    """Disjoint sets of kernels, each with its time before and after."""

    def __init__(self, sides: dict[KernelRow, int]) -> None:
        self._parent = {kernel: kernel for kernel in sides}
        self._joined: set[KernelRow] = set()
        self._times = {kernel: [0.0, 0.0] for kernel in sides}
        for kernel, side in sides.items():
            self._times[kernel][side] = kernel.row.weight_us or 0.0

    def find(self, kernel: KernelRow) -> KernelRow:
        while (parent := self._parent[kernel]) is not kernel:
            self._parent[kernel] = self._parent[parent]
            kernel = parent
        return kernel

    def alone(self, kernel: KernelRow) -> bool:
        return kernel not in self._joined

    def time(self, kernel: KernelRow, side: int) -> float:
        return self._times[self.find(kernel)][side]

    def join(self, one: KernelRow, other: KernelRow) -> bool:
        """Whether they were apart."""
        self._joined |= {one, other}
        one, other = self.find(one), self.find(other)
        if one is other:
            return False
        self._parent[one] = other
        for side in (0, 1):
            self._times[other][side] += self._times[one][side]
        return True
