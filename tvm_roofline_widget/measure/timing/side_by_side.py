"""Runs two compiled subjects on the same inputs, and times them by turns."""

import functools
import math
import numbers
import statistics
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm
import tvm_ffi

from ...core.comparator import Output
from ...core.errors import RooflineError
from ...core.gc_pause import gc_paused
from ...core.paired import PairedSamples
from ...core.progress import waiting
from ...models.inputs import Invocation, realise
from ...models.pairs import SIDES, Pairing, about
from ...tvm_glue.tensors import as_tensor, copy_of, identity, leaves, map_leaves
from ..capture.own_runs import run_once
from ..capture.run import Entry, Run
from ..child_process import Heartbeat
from .interleave import KERNEL_SAMPLE_S, less_waiting, time_interleaved
from .isolated import kernel_sampler, time_one_call_us
from .measurements import Repeats
from .model_repeater import ModelRepeater
from .placement import Placement
from .safety import why_not_repeatable

_LONG_RUN_S = 0.05
"""What the other side left in the caches no longer matters to a run of this length."""
_HOOK_S_A_RUN, _HOOK_S_A_CALL, _HOOK_SHARE = 2e-4, 3e-7, 0.005
_BARE_S, _MOST_BARE_RUNS = 0.0005, 9
_PLAIN = (numbers.Number, str, bytes, type(None), tvm_ffi.Shape)


class TimedSide(NamedTuple):
    run: Run
    entry: Entry
    repeats: Repeats
    outputs: list[Output]


def time_side_by_side(
    compiled: Sequence[Any],
    call: Invocation,
    pairing: Pairing,
    seconds: float,
    heartbeat: Heartbeat,
) -> tuple[list[TimedSide], PairedSamples]:
    """`call` is that of the first side. `heartbeat` is told which side runs next."""
    call = Invocation(call.entry, realise(call.inputs, tvm.cpu()))
    with waiting("Running"):
        firsts = [
            run_on_copies(side, module, [own], tvm.cpu(), heartbeat)
            for side, module, own in zip(SIDES, compiled, (call, pairing.call(call)), strict=True)
        ]
    entries = [run.entries[0] for run, _ in firsts]
    inputs = copies(call.inputs) if entries[0].kernel else call.inputs
    placement = Placement(entries, (inputs, pairing.inputs(inputs)))
    kind = _KernelTurns if entries[0].kernel else _ModelTurns
    takers = [
        kind(run, functools.partial(heartbeat, side))
        for side, (run, _) in zip(SIDES, firsts, strict=True)
    ]
    _time_alike([taker for taker in takers if isinstance(taker, _ModelTurns)])

    def move() -> None:
        placement.move()
        for taker in takers:
            taker.renew()

    with waiting("Timing by turns"), gc_paused():
        turns = time_interleaved([taker.take_turn for taker in takers], seconds, move)
    sides = zip(firsts, entries, takers, strict=True)
    return [TimedSide(run, e, taker.finish(), out) for (run, out), e, taker in sides], turns


def run_on_copies(
    side: str, compiled: Any, calls: Sequence[Invocation], tvm_device: Any, heartbeat: Heartbeat
) -> tuple[Run, list[Output]]:
    """A first run. It shows what is called and written, and gives the outputs."""
    calls = [Invocation(call.entry, copies(realise(call.inputs, tvm_device))) for call in calls]
    for value in leaves([call.inputs for call in calls]):
        if not isinstance(value, _PLAIN) and as_tensor(value) is None:
            why = f"they take a {type(value).__name__}, whose state cannot be copied"
            raise _refusal("The subjects", why)
    heartbeat(side)
    results: list[Any] = []
    with about(side):
        run = run_once(
            compiled,
            calls,
            tvm_device,
            keep_arguments=True,
            heartbeat=lambda: heartbeat(side),
            on_result=results.append,
        )
    if not run.rows:
        raise RooflineError(f"`{side}` calls nothing that could be timed.")
    for at, (call, entry) in enumerate(zip(calls, run.entries, strict=True)):
        if reason := why_not_repeatable(run, entry):
            raise _refusal(f"`{side}`", reason)
        if entry.kernel is not None:
            writes, given = entry.kernel.traits.may_write, enumerate(call.inputs)
            results[at] = [v for n, v in given if as_tensor(v) is not None and writes(n)]
    return run, [_as_array(value) for value in leaves(results)]


def _refusal(who: str, reason: str) -> RooflineError:
    return RooflineError(
        f"{who} cannot be run by turns, because {reason}. Every turn must start from the same "
        "state, and change none. Record each version with `%%roofline` or `record()`, and compare "
        "the two reports."
    )


def copies(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """The user's tensors are never written. One that is passed twice is copied once."""
    made: dict[Hashable, Any] = {}

    def copy(value: Any) -> Any:
        if (tensor := as_tensor(value)) is None:
            return value
        if identity(tensor) not in made:
            made[identity(tensor)] = copy_of(tensor)
        return made[identity(tensor)]

    return tuple(map_leaves(copy, inputs))


def _as_array(value: Any) -> Output:
    if isinstance(value, numbers.Real | tvm_ffi.Shape):
        return np.array(value)
    tensor = as_tensor(value)
    if tensor is None or (tensor.dtype.bits < 8 and str(tensor.dtype) != "bool"):
        return None
    return np.asarray(tensor.numpy())


def _on_cpu_s(timed_run: Callable[[], float]) -> float:
    return less_waiting(lambda: [timed_run()], 1)[0]


class _ModelTurns:
    """A turn is a run with the hook, for the rows, and runs with none, for the total."""

    def __init__(self, run: Run, heartbeat: Callable[[], object]) -> None:
        (entry,) = run.entries
        self._repeater, self._heartbeat = ModelRepeater(run, entry, heartbeat), heartbeat
        self.renew, self.finish = self._repeater.renew, self._repeater.finish
        self.run_s = entry.shortest_s
        if self.run_s < 10 * _LONG_RUN_S:  # The first run was cold.
            heartbeat()
            runs_us = (time_one_call_us(self._repeater.call, tvm.cpu()) for _ in range(3))
            self.run_s = min(runs_us) / 1e6
        hook_s = _HOOK_S_A_RUN + _HOOK_S_A_CALL * entry.calls.total()
        self.feels_hook = hook_s > _HOOK_SHARE * self.run_s
        self.warms_up, self.bare_runs = False, 0

    def take_turn(self) -> float:
        self._heartbeat()
        repeater = self._repeater
        if self.warms_up:
            repeater.call()
        bare_s = [_on_cpu_s(repeater.bare) for _ in range(self.bare_runs)]
        hooked_s = _on_cpu_s(functools.partial(repeater.hooked, as_bare=not bare_s))
        return 1e6 * statistics.median(bare_s or [hooked_s])


def _time_alike(models: Sequence[_ModelTurns]) -> None:
    """Where the hook's cost is lost in a run, one run serves for both the rows and the total."""
    for model in models:
        shortest_s = max(min(other.run_s for other in models), 1e-9)
        model.warms_up = shortest_s < _LONG_RUN_S
        if any(other.feels_hook for other in models):
            model.bare_runs = min(math.ceil(_BARE_S / shortest_s), _MOST_BARE_RUNS)


class _KernelTurns:
    """A turn is a few samples by the device's timer."""

    def __init__(self, run: Run, heartbeat: Callable[[], object]) -> None:
        (self._entry,), self._heartbeat = run.entries, heartbeat
        self._samples_us: list[float] = []
        self.renew()

    def renew(self) -> None:
        self._sample = kernel_sampler(self._entry, self._heartbeat, less_waiting)

    def take_turn(self) -> float:
        self._heartbeat()
        self._samples_us.append(statistics.median(self._sample(KERNEL_SAMPLE_S)))
        return self._samples_us[-1]

    def finish(self) -> Repeats:
        kernel = self._entry.kernel
        assert kernel is not None
        return Repeats({kernel: self._samples_us}, {kernel: 1}, self._samples_us)
