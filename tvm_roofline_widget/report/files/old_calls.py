"""The calls of TVM's removed profiler, and the roofs that it held each to."""

import math
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, Field

from ...core.roofs import ComputeRoof, MemoryRoof
from ...core.rows import finite
from ...core.schema import Count, Number, Text

_COMPUTE_KEY = re.compile(r"Estimated Peak (?:FMA )?FLOP/s(?: \((.+)\))?")
_DTYPE = re.compile(r"\b(?:b?float|u?int)\d+")
_GPU = re.compile("(cuda|gpu|metal|oneapi|opencl|opengl|rocm|vulkan|webgpu)(?!_host)")
"""TVM's names of devices. `cuda_host` and `rocm_host` are the CPU's pinned memory."""
_T = TypeVar("_T")
_SAME_PEAK = 0.01
"""Peaks worked out from rounded numbers count as one if they differ by less than this."""
_FASTEST_CPU_GFLOP_PER_S = 5e4
_FASTEST_GPU_GFLOP_PER_S = 5e6


def _untagged(value: Any) -> Any:
    """The JSON wraps each value in an object whose one key is its type."""
    if isinstance(value, dict):
        if len(value) != 1:
            raise ValueError("must have one key, the value's type")
        (value,) = value.values()
    return finite(value)


def _microseconds(value: Any) -> Any:
    if isinstance(value, dict) and list(value) != ["microseconds"]:
        raise ValueError("must be in microseconds")
    return _untagged(value)


Tagged = Annotated[_T, BeforeValidator(_untagged)]
Microseconds = Annotated[_T, BeforeValidator(_microseconds)]


class OldCall(BaseModel, frozen=True):
    """One line of an old report, in its own units: operations and bytes a second."""

    name: Tagged[Text] = Field(alias="Name")
    duration_us: Microseconds[Number] = Field(alias="Duration (us)")
    device: Tagged[Text | None] = Field(None, alias="Device")
    shapes: Tagged[Text | None] = Field(None, alias="Argument Shapes")
    hash: Tagged[Text | None] = Field(None, alias="Hash")
    count: Tagged[Count | None] = Field(None, alias="Count")
    flops: Tagged[Count | None] = Field(None, alias="Estimated FLOPs")
    loaded_bytes: Tagged[Count | None] = Field(None, alias="Loaded Bytes")
    flop_rate: Tagged[Number | None] = Field(None, alias="FLOP/s")
    byte_rate: Tagged[Number | None] = Field(None, alias="Bandwidth")
    optimal_pct: Tagged[Number | None] = Field(None, alias="Percent of Theoretical Optimal")
    bound: Tagged[Literal["compute", "memory"] | None] = Field(None, alias="Bound")

    @property
    def on_gpu(self) -> bool:
        return bool(_GPU.match((self.device or "").strip().lower()))

    @property
    def dtype(self) -> str | None:
        """The float type that all of its float arguments have."""
        types = {dtype for dtype in _DTYPE.findall(self.shapes or "") if "float" in dtype}
        return types.pop() if len(types) == 1 else None


class Peaks:
    """The peaks that a report states, and those that its calls give back.

    A call's rate over its percent of optimal is the peak of the roof that bound it. That is the
    only source in a CSV, and the JSON's configuration may name only the last call's type.
    """

    def __init__(self, calls: Sequence[OldCall], settings: Mapping[str, str | float]) -> None:
        self.warnings: list[str] = []
        self.compute: list[ComputeRoof] = []
        self._untyped: ComputeRoof | None = None
        bandwidths = []
        for title, value in settings.items():
            if isinstance(value, str) or not _usable(value):
                continue
            if title.startswith("Estimated Peak Bandwidth"):
                bandwidths.append(value / 1e9)
            elif match := _COMPUTE_KEY.fullmatch(title):
                dtype = _DTYPE.search(match[1] or "")
                tensor = "tensor" in (match[1] or "").lower()
                roof = self._add(dtype[0] if dtype else "float32", value / 1e9, tensor)
                self._untyped = self._untyped if dtype else roof
        implied = (_peak(call.byte_rate, call) for call in calls if call.bound == "memory")
        bandwidths = bandwidths or list(filter(None, implied))
        self._bandwidth = statistics.median(bandwidths) if bandwidths else None
        # Its probe only read, from DRAM or from a GPU's global memory.
        self.memory = MemoryRoof("DRAM", "read", self._bandwidth) if self._bandwidth else None

        bound = [c for c in calls if c.bound == "compute" and _peak(c.flop_rate, c) and c.flops]
        self._percent_lacks_time = bool(bound) and self._lacks_time(bound)
        if self._percent_lacks_time:
            self.warnings.append(
                "The profiler's percent of optimal left out the time of compute-bound calls, "
                "as its first version did. Their efficiency was worked out anew."
            )
        self._own = {call: self._own_roof(call) for call in bound}

    def _lacks_time(self, calls: Sequence[OldCall]) -> bool:
        """Whether the percentages are FLOPs, not FLOP/s, over the peak."""
        by_rate = [_peak(call.flop_rate, call) or 0.0 for call in calls]
        by_count = [_peak(call.flops, call) or 0.0 for call in calls]
        for stated in self.compute:
            if any(_same(peak, stated.gflop_per_s) for peak in by_rate):
                return False
            if any(_same(peak, stated.gflop_per_s) for peak in by_count):
                return True
        steady_rate, steady_count = (_same(min(p), max(p)) for p in (by_rate, by_count))
        if steady_rate != steady_count:
            return steady_count
        # A call is compute-bound only if it lies to the right of the ridge.
        return any(
            peak > (_FASTEST_GPU_GFLOP_PER_S if call.on_gpu else _FASTEST_CPU_GFLOP_PER_S)
            or bool(
                self._bandwidth
                and call.loaded_bytes
                and peak > 1.05 * self._bandwidth * (call.flops or 0) / call.loaded_bytes
            )
            for call, peak in zip(calls, by_rate, strict=True)
        )

    def _own_roof(self, call: OldCall) -> ComputeRoof | None:
        peak = _peak(call.flops if self._percent_lacks_time else call.flop_rate, call)
        if peak is None:
            return None
        known = next((roof for roof in self.compute if _same(roof.gflop_per_s, peak)), None)
        # A few roofs are all that a real report has, however many calls.
        if known or len(self.compute) >= 16:
            return known
        return self._add(call.dtype or "unknown", peak, tensor=False)

    def _add(self, dtype: str, peak: float, tensor: bool) -> ComputeRoof:
        name = f"{dtype} tensor" if tensor else dtype
        earlier = sum((roof.dtype, roof.tensor) == (dtype, tensor) for roof in self.compute)
        name += f" #{earlier + 1}" if earlier else ""
        self.compute.append(ComputeRoof(name, dtype, peak, tensor))
        return self.compute[-1]

    def compute_roof(self, call: OldCall) -> ComputeRoof | None:
        """The roof that bound `call`, or else the one roof that there is for its type."""
        typed = [roof for roof in self.compute if roof.dtype == call.dtype]
        return self._own.get(call) or self._untyped or (typed[0] if len(typed) == 1 else None)


def _peak(rate: float | None, call: OldCall) -> float | None:
    """The peak, in 10⁹ a second, of which `rate` is the call's percent of optimal."""
    peak = 100 * rate / call.optimal_pct if rate and call.optimal_pct else 0.0
    return peak / 1e9 if _usable(peak) else None


def _usable(per_second: float) -> bool:
    return 1 <= per_second < 1e30


def _same(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=_SAME_PEAK)
