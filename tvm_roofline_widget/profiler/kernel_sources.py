"""What a report keeps of each kernel, so that it can be built and run again where it ran."""

from collections.abc import Sequence
from dataclasses import replace

from ..core.findings import Findings
from ..measure.capture.build import Build
from ..measure.capture.kernel_source import KernelSource
from ..measure.machine.device import Device
from ..report.assemble import row_names


def kernel_sources(
    findings: Findings, builds: Sequence[Build], device: Device | None
) -> dict[str, KernelSource]:
    """By the name of the row."""
    remote = device is not None and device.remote is not None
    names = row_names([row.function for row in findings.rows])
    return {
        name: replace(
            KernelSource.of(builds[row.build], row, remote=remote),
            device_index=device.index if device and remote else row.device_index,
        )
        for name, row in zip(names, findings.rows, strict=True)
        if row.build is not None
    }
