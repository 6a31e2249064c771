"""Runs a sweep's points in one child process, which a point that fails takes with it."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tvm

from ..core.errors import RooflineError
from ..core.findings import Findings
from ..measure.capture.build import Build
from ..measure.child_process import ChildProcess, Heartbeat
from ..measure.isolation import ASK, Shipped, longest_call_s, loss_explained, profile_there, ship
from ..measure.timing.hang_limit import hang_limit_s
from ..models.inputs import Invocation

_ONLY_SLOW = " A kernel may only be slow at this size: `profile` on real inputs has no time limit."


class SweepChild:
    """The subject is written to `folder` once, and its weights are sent once to each process."""

    def __init__(self, compiled: Any, build: Build, folder: Path) -> None:
        self._shipped = ship(compiled, build, folder, {}, ASK)
        self._limit_s = longest_call_s(build)
        self._child = ChildProcess(_PointRunner)
        self._loaded = False

    def findings(self, calls: Sequence[Invocation], budget: float) -> Findings:
        shipped = None if self._loaded else self._shipped
        request = functools.partial(_PointRunner.run, shipped=shipped, calls=calls, budget=budget)
        try:
            with loss_explained(ASK):
                findings = self._child.call(request, self._limit_s)
        except RooflineError as error:
            self.close()
            reason = str(error).removesuffix(f" {ASK}")  # A sweep takes none.
            slow = _ONLY_SLOW if reason.startswith("The run hung") else ""
            raise RooflineError(reason + slow) from None
        self._loaded = True
        slowest_us = max((row.times.time_us for row in findings.rows if row.times), default=0.0)
        self._limit_s = max(self._limit_s, hang_limit_s(None, measured_s=slowest_us / 1e6))
        return findings

    def close(self) -> None:
        self._loaded = False
        self._child.stop()


class _PointRunner:
    """The child's side."""

    def __init__(self, heartbeat: Heartbeat) -> None:
        self._heartbeat = heartbeat
        self._compiled: Any = None

    def run(self, shipped: Shipped | None, calls: Sequence[Invocation], budget: float) -> Findings:
        if shipped is not None:
            self._compiled = shipped.load()
        # The VM's pool would keep the storage of every earlier size.
        tvm.get_global_func("vm.builtin.memory_manager.clear")()
        return profile_there(budget, [self._compiled], list(calls), self._heartbeat)
