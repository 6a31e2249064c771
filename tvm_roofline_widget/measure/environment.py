"""Where a report was made: the device, its roofs, and the software."""

import collections
import platform
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timezone

import tvm

from ..core.findings import Findings
from ..core.roofs import Roofs
from ..core.words import listed
from ..tvm_glue.versions import installed_version
from .capture.build import Build
from .machine.device import Device
from .machine.measure import measure_roofs
from .machine.targets import vector_bits


def device_of(findings: Findings, builds: Sequence[Build]) -> Device:
    """The GPU here that most calls of kernels ran on, if any did, and else this CPU."""
    calls: collections.Counter[int] = collections.Counter()
    targets = {}
    for row in findings.rows:
        if row.build is not None and not row.on_cpu:
            calls[row.device_index] += row.calls
            targets[row.device_index] = builds[row.build].target
    index = max(calls, key=calls.__getitem__, default=0)
    return Device.of(targets.get(index), index=index, ran=True)


def with_other_gpus(findings: Findings, device: Device) -> Findings:
    """Marks the kernels that ran on another model of GPU, to which its roofs do not apply."""
    if not device.is_gpu or device.remote is not None:
        return findings
    kernels = [row for row in findings.rows if row.build is not None and not row.on_cpu]
    kind, rows, notes = device.target.kind.name, findings.rows, findings.notes
    for index in sorted({row.device_index for row in kernels} - {device.index}):
        name = Device.of(device.target, index=index, ran=True).info.name
        if name != device.info.name:
            rows = tuple(
                replace(r, on_other_gpu=True) if r.device_index == index else r for r in rows
            )
            there = dict.fromkeys(row.function for row in kernels if row.device_index == index)
            notes += (
                f"The roofs are those of {kind}:{device.index} ({device.info.name}), so the calls "
                f"of {listed(there)} on {kind}:{index} ({name}) have none. Record them apart.",
            )
    return replace(findings, rows=rows, notes=notes)


def measured_roofs(findings: Findings, builds: Sequence[Build], device: Device) -> Roofs:
    """The roofs of the device that the kernels ran on, for the types that they use."""
    dtypes = [row.counted.traits.dtype for row in findings.rows if row.counted]
    # A product is held to the tensor roof of its operands' type.
    dtypes += [row.counted.traits.matrix_dtype for row in findings.rows if row.counted]
    tuned = (row for row in findings.rows if row.counted and row.counted.traits.scheduled)
    if not device.is_gpu and any(row.times and row.weights.largest for row in tuned):
        dtypes += ["int8"]  # The advice says what that would gain.
    targets = [build.target for build in builds if build.target.kind.name == "llvm"]
    narrowest = min(targets, key=lambda target: vector_bits(target) or 0, default=device.target)
    return measure_roofs(device, narrowest, filter(None, dtypes))


def environment_of(builds: Sequence[Build]) -> dict[str, str]:
    """The circumstances of a report, for those who open it later."""
    return {
        "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "tvm": tvm.__version__,
        "tvm_roofline_widget": installed_version("tvm-roofline-widget") or "not installed",
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "target": "; ".join(dict.fromkeys(str(build.target) for build in builds)),
    }
