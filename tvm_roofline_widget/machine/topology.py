"""A CPU's name, cores and caches, from the files that Linux keeps about it."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..data.roofs import LEVELS, Level

FileReader = Callable[[str], str]
"""Gives the start of a file on some machine; nothing if it cannot be read."""

READ_BYTES = 8192
_CPUS = "/sys/devices/system/cpu"
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}


@dataclass(frozen=True)
class Cpu:
    """What is cheap to find out. Other systems than Linux leave it all empty."""

    model: str
    flags: frozenset[str]
    allowed: tuple[int, ...]
    """The logical CPUs that the process may use."""


def read_local(path: str) -> str:
    try:
        with Path(path).open(errors="replace") as stream:
            return stream.read(READ_BYTES)
    except OSError:
        return ""


def describe_cpu(read: FileReader) -> Cpu:
    info = read("/proc/cpuinfo")
    board = read("/sys/firmware/devicetree/base/model").strip("\0\n ")
    return Cpu(
        model=board or _field(info, "model name"),
        flags=frozenset((_field(info, "flags") or _field(info, "Features")).split()),
        allowed=_cpu_list(_field(read("/proc/self/status"), "Cpus_allowed_list")),
    )


def count_cores(read: FileReader, allowed: tuple[int, ...]) -> int | None:
    """How many physical cores the logical CPUs belong to."""
    cores, seen = 0, set[int]()
    for cpu in allowed:
        if cpu not in seen:
            siblings = _cpu_list(read(f"{_CPUS}/cpu{cpu}/topology/thread_siblings_list"))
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


def _cpu_list(text: str) -> tuple[int, ...]:
    spans = re.findall(r"(\d+)(?:-(\d+))?", text)
    return tuple(cpu for low, high in spans for cpu in range(int(low), int(high or low) + 1))
