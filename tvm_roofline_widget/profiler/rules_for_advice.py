"""Answers the advice's questions with the same rules, forms and CPU that `suggest` uses."""

import contextlib
from collections.abc import Sequence

from ..core.findings import Finding, Host, Suggestion
from ..measure.capture.build import Build
from ..measure.capture.kernel_source import KernelSource
from ..optimizer.rules.candidates import first_suggestion
from ..optimizer.rules.cpu import Cpu


class RulesForAdvice:
    """Asks the schedule rules about a row, on demand. Where one fails, the advice does without."""

    def __init__(self, builds: Sequence[Build], host: Host | None) -> None:
        self._builds, self._threads = builds, host.threads if host else None
        self._cpus: dict[int, Cpu] = {}

    def suggestion(self, finding: Finding) -> Suggestion | None:
        if finding.build is not None:
            build, arguments = self._builds[finding.build], finding.arguments
            for form in KernelSource.of(build, finding).forms:
                with contextlib.suppress(Exception):
                    if found := first_suggestion(form, arguments, self._cpu(finding.build)):
                        return found
        return None

    def registers(self, finding: Finding) -> int | None:
        with contextlib.suppress(Exception):
            return None if finding.build is None else self._cpu(finding.build).registers
        return None

    def _cpu(self, build: int) -> Cpu:
        if build not in self._cpus:
            self._cpus[build] = Cpu.of(self._builds[build].target, self._threads)
        return self._cpus[build]
