"""Where an entry's calls were made: at which call site, and in which of the user's runs."""

import collections
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from ...core.layers import CallSite
from ...core.rows import Amounts, Tokens
from ...core.work import TensorSpec
from ...tvm_glue.bytecode import Bytecode, Instruction
from ...tvm_glue.tensors import spec_bytes
from ...tvm_glue.vm_fields import origin_of
from .build import Build
from .saved_builds import builds_of

_Key = TypeVar("_Key")


@dataclass(frozen=True)
class BatchTotals(Generic[_Key]):
    """One of the user's runs, or several that were only summed."""

    order: int
    """It grows with the moment at which a batch began, over all entries."""
    runs: int
    rows: dict[_Key, tuple[int, float]]
    """Calls, and their microseconds as observed."""
    amounts: dict[_Key, Amounts] = field(default_factory=dict)
    """For the rows that are counted from their tables."""
    tokens: Tokens | None = None


@dataclass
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


class CallMap:
    """A VM's instructions and call sites, by program counter. Without `bytecode` it has none."""

    def __init__(self, bytecode: Bytecode | None = None, builds: Sequence[Build] = ()) -> None:
        self.bytecode, self._builds = bytecode, builds

    @functools.cached_property
    def instructions(self) -> dict[int, Instruction]:
        return dict(self.bytecode.calls()) if self.bytecode else {}

    @functools.cached_property
    def sites(self) -> dict[int, CallSite]:
        """A callee's sites count only where the bytecode has just as many calls of it."""
        known: dict[tuple[str, str], list[CallSite]] = collections.defaultdict(list)
        functions = {name: sites for b in self._builds[::-1] for name, sites in b.sites.items()}
        for function, sites in functions.items():
            for site in sites:
                known[function, site.callee].append(site)
        calls = collections.Counter(call[:2] for call in self.instructions.values())
        return {
            pc: known[call[:2]][call.ordinal]
            for pc, call in self.instructions.items()
            if len(known[call[:2]]) == calls[call[:2]]
        }

    def site_of(self, pc: int, *, in_cache: bool) -> CallSite | None:
        site = self.sites.get(pc)
        return inside(site) if in_cache else site

    def storage_bytes(self, pc: int, elements: int) -> int | None:
        """The size of the storage that an instruction allocates."""
        call = self.instructions.get(pc)
        return spec_bytes(TensorSpec(call.dtype, (elements,))) if call and call.dtype else None


def inside(site: CallSite | None) -> CallSite:
    """The site of a kernel that a KV cache calls there, with arguments of its own."""
    return CallSite("", site.layer if site else None, "attention")


def call_map(vm_module: Any, builds: Sequence[Build]) -> CallMap:
    bytecode = Bytecode.of(vm_module)
    if bytecode and not builds:
        # With no kernels, its sites are under its executable, which a VM does not import.
        builds = builds_of(origin_of(vm_module)[0])
    return CallMap(bytecode, builds)
