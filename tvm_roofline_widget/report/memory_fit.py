"""Whether a model's peak memory fits its machine."""

from ..core.rows import ReportData
from ..core.timeline import MemoryKind
from ..core.words import byte_size

_TIGHT_ABOVE = 0.9
"""The runtime, the driver and the allocators' pools need room too."""
_KINDS: dict[MemoryKind, str] = {
    "weight": "weights",
    "input": "inputs",
    "activation": "activations",
    "scratch": "scratch",
    "cache": "cache",
}


def fit(data: ReportData) -> str | None:
    """The peak; and for an estimate, whether it fits. None where there is no model's run."""
    fullest, room, machine = data.fullest, data.machine.memory_bytes, data.machine.name
    if fullest is None or fullest.peak_bytes is None:
        return "Peak memory is not known." if data.timelines and data.is_estimate else None
    peak = f"Peak memory {byte_size(fullest.peak_bytes)}"
    if not data.is_estimate:
        return f"{peak}."
    if room is None:
        return f"{peak}; the memory size of {machine} is not known."
    share = fullest.peak_bytes / room
    verdict = "does not fit" if share > 1 else "barely fits" if share > _TIGHT_ABOVE else "fits"
    return f"{peak}: {verdict} in the {byte_size(room)} of {machine}."


def fit_warnings(data: ReportData, *, under_fit: bool = False) -> list[str]:
    """`under_fit` is for a view that has just shown what `fit` says."""
    fullest, room = data.fullest, data.machine.memory_bytes
    if (
        not (data.is_estimate and fullest and room)
        or (fullest.peak_bytes or 0) <= _TIGHT_ABOVE * room
    ):
        return []
    sizes = {
        name: sum(block.bytes for block in fullest.at_peak if block.kind == kind)
        for kind, name in _KINDS.items()
    }
    held = ", ".join(f"{byte_size(size)} of {name}" for name, size in sizes.items() if size)
    start = "Memory is short. The peak" if under_fit else f"{fit(data)} That"
    return [f"{start} is {held}; `report.memory()` lists them."]


def why_no_peak(data: ReportData) -> str:
    for timeline in data.timelines:
        if timeline.peak_bytes is None or not timeline.largest:
            return " ".join([f"There is no peak for {timeline.entry!r}.", *timeline.notes[-1:]])
    return (
        "This report has no memory. Only a Relax model's run or estimate has it, and neither a "
        "CSV nor a file of an earlier release keeps it."
    )
