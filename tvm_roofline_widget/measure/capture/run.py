"""What a recording holds: the calls, their times as observed, and the means to repeat them."""

import collections
import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...core.errors import tvm_cause
from ...core.layers import CallSite
from ...core.rows import Amounts, Tokens
from ...core.words import listed
from ..machine.disturbance import CpuTime
from .call_stats import CallStats, CallTable, Sample
from .liveness import Liveness
from .log_reader import HISTORY_CALLS, Call, LoggedCalls, LoggedModule
from .saved_arguments import SavedArguments


@dataclass(eq=False)
class BatchTotals:
    """One of the user's runs, or several that were only summed."""

    order: int
    """It grows with the moment at which a batch began, over all entries."""
    runs: int
    rows: dict[CallStats, tuple[int, float]]
    """Calls, and their microseconds as observed."""
    amounts: dict[CallStats, Amounts]
    """For the rows that are counted from their tables."""
    tokens: Tokens | None


@dataclass(eq=False)
class SiteCalls:
    """The calls of one row at one place in the bytecode."""

    site: CallSite | None
    calls: int = 0
    mean_us: float = 0.0
    """As observed, after the first run if there were others."""
    first_bytes: int = 0
    """The most that one of them was given or allocated in the first run."""
    most_bytes: int = 0
    """The same, in any run."""
    amounts: Amounts | None = None


@dataclass(eq=False)
class FirstCall:
    """The user's first call of an entry, which is the one that is repeated."""

    runs: int = 1
    """More if it was a time_evaluator's."""
    samples: dict[CallStats, list[Sample]] = field(default_factory=dict)
    calls: int = 0
    in_order: LoggedCalls = field(default_factory=LoggedCalls)
    """As many of its calls as there was room for."""
    written: set[int] | None = None
    """The addresses that it may write, once someone has asked."""


@dataclass(eq=False)
class Entry:
    """One function that the user called at one set of shapes: a Relax entry, or a kernel."""

    name: str
    kernel: CallStats | None = None
    """Set for a kernel that was called directly."""
    source: LoggedModule | None = None
    loop: CallStats | None = None
    """The row of the VM's own loop, for a model that ran on this CPU."""
    runs: int = 0
    calls: collections.Counter[CallStats] = field(default_factory=collections.Counter)
    shortest_s: float = math.inf
    """The quickest of the user's runs."""
    failed: bool = False
    """One of them did."""
    stateful: bool = False
    """It was not repeated, because a repeat might change something."""
    first: FirstCall = field(default_factory=FirstCall)
    kept: SavedArguments | None = None
    not_kept: str = "its arguments were not kept"
    """The reason, if `kept` is None."""
    unsafe_reason: str | None = None
    """A reason, found while recording, not to repeat it."""
    batches: list[BatchTotals] = field(default_factory=list)
    sites: dict[tuple[CallStats, int], SiteCalls] = field(default_factory=dict)
    """By row and program counter, but for the VM's bookkeeping."""
    walked: Liveness | None = None
    """Set for a run that was predicted."""

    @functools.cached_property
    def path(self) -> frozenset[int] | None:
        """The program counters of its calls; None if a later run left the first one's branches."""
        left = any(site.most_bytes and not site.first_bytes for site in self.sites.values())
        return None if left else frozenset(pc for _, pc in self.sites)


@dataclass(eq=False)
class Run(CallTable):
    """Everything recorded. It holds tensors, so it is dropped before the report is made."""

    entries: list[Entry] = field(default_factory=list)
    history: collections.deque[Call] = field(
        default_factory=lambda: collections.deque(maxlen=HISTORY_CALLS)
    )
    """The latest calls in order, with their buffers: what decides which data is in cache."""
    notes: dict[str, None] = field(default_factory=dict)
    """Warnings for the report, each once."""
    cpu_time: CpuTime = field(default_factory=CpuTime)
    """While the user's own calls were recorded."""

    def note(self, text: str) -> None:
        self.notes[text] = None

    def note_about(self, names: Sequence[str], text: str) -> None:
        if names:
            self.note(f"{listed(dict.fromkeys(names))} {text}")

    @contextlib.contextmanager
    def tolerating(self, consequence: str) -> Iterator[None]:
        """Turn a failure of our own work in the block into a note."""
        try:
            yield
        except Exception as error:
            self.note(f"{consequence}: {tvm_cause(error)}.")
