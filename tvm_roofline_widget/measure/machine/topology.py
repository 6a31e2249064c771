"""A CPU's cores and cache sizes, from Linux's files or from a bandwidth sweep."""

import itertools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ...core.roofs import LEVELS, Level

FileReader = Callable[[str], str]
"""Gives the start of a file on some machine; nothing if it cannot be read."""

READ_BYTES = 8192
_CPUS = "/sys/devices/system/cpu"
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}

_MIN_DRAM_BYTES = 512 << 20
_AMPLE_DRAM_BYTES = 2 << 30
_FLAT = 0.88
_DISTINCT = 0.75


@dataclass(frozen=True)
class CpuInfo:
    """What Linux says of a CPU at little cost. Other systems leave it all empty."""

    model: str
    flags: frozenset[str]
    allowed: tuple[int, ...]
    """The logical CPUs that the main thread may use now. TVM narrows them when its pool starts."""


def read_local(path: str) -> str:
    try:
        with Path(path).open(errors="replace") as stream:
            return stream.read(READ_BYTES)
    except OSError:
        return ""


def describe_cpu(read: FileReader) -> CpuInfo:
    info = read("/proc/cpuinfo")
    board = read("/sys/firmware/devicetree/base/model").strip("\0\n ")
    return CpuInfo(
        model=board or _field(info, "model name"),
        flags=frozenset((_field(info, "flags") or _field(info, "Features")).split()),
        allowed=cpu_list(_field(read("/proc/self/status"), "Cpus_allowed_list")),
    )


def count_cores(read: FileReader, allowed: tuple[int, ...]) -> int | None:
    """How many physical cores the logical CPUs belong to."""
    cores, seen = 0, set[int]()
    for cpu in allowed:
        if cpu not in seen:
            siblings = cpu_list(read(f"{_CPUS}/cpu{cpu}/topology/thread_siblings_list"))
            if not siblings:
                return None
            seen.update(siblings)
            cores += 1
    return cores or None


def cache_capacities(read: FileReader, allowed: tuple[int, ...], threads: int) -> dict[Level, int]:
    """The bytes of data that each level holds for `threads` threads. A shared cache counts once."""

    def clock(cpu: int) -> int:
        return _size(read(f"{_CPUS}/cpu{cpu}/cpufreq/cpuinfo_max_freq"))

    caches: dict[tuple[str, str], int] = {}
    # TVM pins its threads to the fastest CPUs, lowest number first.
    for cpu in sorted(allowed, key=clock, reverse=True)[:threads]:
        for index in range(8):
            folder = f"{_CPUS}/cpu{cpu}/cache/index{index}"
            level = read(f"{folder}/level").strip()
            if not level:
                break
            if read(f"{folder}/type").strip() != "Instruction":
                sharers = read(f"{folder}/shared_cpu_list").strip() or str(cpu)
                caches[f"L{level}", sharers] = _size(read(f"{folder}/size"))
    if not all(caches.values()):
        return {}  # many Arm boards list their caches without a size
    totals = {
        level: sum(size for (name, _), size in caches.items() if name == level) for level in LEVELS
    }
    return {level: total for level, total in totals.items() if total}


def _field(text: str, name: str) -> str:
    found = re.search(rf"^{name}[ \t]*:(.*)$", text, re.MULTILINE)
    return found[1].strip() if found else ""


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d+)([KMG]?)", text.strip())
    return int(found[1]) * _UNITS[found[2]] if found else 0


def cpu_list(text: str) -> tuple[int, ...]:
    spans = re.findall(r"(\d+)(?:-(\d+))?", text)
    return tuple(cpu for low, high in spans for cpu in range(int(low), int(high or low) + 1))


def effective(capacities: Mapping[Level, int]) -> dict[Level, int]:
    """Adds to a cache the one inside it where both are of like size: those hold different lines."""
    found: dict[Level, int] = {}
    inner = 0
    for level, size in capacities.items():
        found[level] = inner = size + inner if size < 4 * inner else size
    return found


def probe_sizes(capacities: Mapping[Level, int], memory: int | None) -> dict[Level, int]:
    """For each level, a working set that is just clear of the level before: there it is fastest."""
    sizes: dict[Level, int] = {}
    inner = 0
    for level, size in capacities.items():
        sizes[level] = min(2 * inner, (inner + size) // 2) if inner else size * 3 // 4
        inner = size
    largest = dram_size(inner, memory)
    return {**{level: min(size, largest) for level, size in sizes.items()}, "DRAM": largest}


def dram_size(last_cache: int, memory: int | None) -> int:
    """The working set that probes DRAM. Caches keep a part even of a much longer stream."""
    wanted = max(_MIN_DRAM_BYTES, min(8 * last_cache, _AMPLE_DRAM_BYTES), 4 * last_cache)
    return min(wanted, memory // 4) if memory else wanted


def sweep_sizes(threads: int, largest: int) -> list[int]:
    """Two sizes an octave, from well inside any L1."""
    sizes = (int(threads * 8192 * 2 ** (i / 2)) for i in itertools.count())
    return list(itertools.takewhile(lambda size: size <= largest, sizes))


def capacities_from_sweep(rates: Mapping[int, float]) -> dict[Level, int]:
    """Infer cache sizes: each plateau of bandwidth but the last is one, and ends halfway down."""
    sizes = sorted(rates)
    # Noise only lowers a rate, and no size is truly slower than a larger one.
    curve = list(itertools.accumulate((rates[size] for size in reversed(sizes)), max))[::-1]
    plateaus: list[float] = []
    for i, rate in enumerate(curve):
        flat = curve[min(i + 2, len(curve) - 1)] >= _FLAT * rate
        if (flat or i == 0) and (not plateaus or rate < _DISTINCT * plateaus[-1]):
            plateaus.append(rate)
    ends = [
        max(size for size, rate in zip(sizes, curve, strict=True) if rate >= math.sqrt(high * low))
        for high, low in itertools.pairwise(plateaus)
    ]
    ends = sorted(set(ends))
    return dict(zip(LEVELS, ends if len(ends) <= 3 else [*ends[:2], ends[-1]], strict=False))
