"""Holds a version of a model against the original, on several sets of inputs."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm

from ..core.changes import OutputDifference
from ..core.comparator import Output, OutputPair, output_difference, type_tolerance
from ..core.errors import RooflineError
from ..core.progress import waiting
from ..models.check_samples import CheckSample, nearby_inputs, synthetic_samples
from ..models.inputs import Invocation, realise
from ..models.pairs import Pairing
from ..models.workload import Subject
from ..tvm_glue.tensors import tensors_in
from .capture.build import Build
from .child_process import ChildLostError, Heartbeat
from .compiling import CompiledSubject
from .isolation import is_data_dependent, needs_child, run_in_child, written_parameters
from .machine.device import Device
from .safe_inputs import with_highest_indices, with_safe_inputs
from .timing.side_by_side import run_on_copies

Compiled = tuple[Any, Build]
_OutputsOrFailure = list[Output] | str


def calls_to_check(
    ready: CompiledSubject, calls: Sequence[Invocation], device: Device, ask: str
) -> list[Invocation]:
    """With synthetic integers that lie inside their tables, and know how large those are."""
    parts = ready.lowered, ready.library, ready.build
    safe, hazard = with_safe_inputs(*parts, calls, device)
    if hazard and device.is_gpu:
        raise RooflineError(f"It cannot run on made-up integers: {hazard.rstrip('.')}. {ask}")
    if hazard or device.is_gpu or ready.lowered is None or not is_data_dependent(ready.build):
        return safe
    return [with_highest_indices(*parts, call, device) for call in safe]


def more_samples(
    subject: Subject,
    calls: Sequence[Invocation],
    build: Build,
    device: Device,
    *,
    keep_given: bool = False,
) -> list[CheckSample]:
    """Synthetic inputs for a check. A GPU gets none that could end its context."""
    indices = is_data_dependent(build)
    if indices and device.is_gpu:
        return []
    return list(synthetic_samples(subject, calls, indices=indices, keep_given=keep_given))


class OutputCheck:
    """The original runs once on each sample, however many versions are held against it."""

    def __init__(
        self,
        original: Compiled,
        samples: Sequence[CheckSample],
        device: Device,
        names: Sequence[str] = (),
        first: list[Output] | None = None,
    ) -> None:
        """`first` are the original's outputs on the first sample, if they are known."""
        self._original, self._device = original, device
        written = (written_parameters(original[1], call.entry) for call in samples[0].calls)
        self._names = names or [name for each in written for name in each]
        self._nearby: dict[str, list[list[Output]]] = {}
        self._isolated = not device.is_gpu and _may_crash(original[1], samples)
        self._expected: list[tuple[CheckSample, list[Output]]] = []
        for sample, outcome in zip(samples, self._run(original, samples, first), strict=True):
            if not isinstance(outcome, str):
                self._expected.append((sample, outcome))
            elif not sample.optional:
                raise RooflineError(f"On {sample.name}, the model {outcome}")
        if not self._expected:
            raise RooflineError("The model runs on none of the inputs.")

    def of_itself(self) -> OutputDifference:
        """Its `agrees` says whether the check can fail."""
        pairs = [OutputPair(sample.name, outputs, outputs) for sample, outputs in self._expected]
        return output_difference(pairs, self._names)

    def of(
        self,
        version: Compiled,
        first: list[Output] | None = None,
        pairing: Pairing | None = None,
    ) -> OutputDifference:
        """With no `pairing`, it is to replace the original, so the types must match too."""
        paired = pairing or Pairing()
        samples = [s._replace(calls=list(map(paired.call, s.calls))) for s, _ in self._expected]
        pairs = []
        for (sample, old), new in zip(
            self._expected, self._run(version, samples, first), strict=True
        ):
            if isinstance(new, str):
                return OutputDifference(False, f"On {sample.name}, only the new version {new}")
            if pairing is None and _types(old) != _types(new):
                return OutputDifference(False, f"On {sample.name}, the outputs have other types.")
            nearby = functools.partial(self._outputs_nearby, sample) if sample.optional else tuple
            pairs.append(OutputPair(sample.name, old, paired.outputs(new), nearby))
        return output_difference(pairs, self._names)

    def _outputs_nearby(self, sample: CheckSample) -> list[list[Output]]:
        """The original's, on inputs that are off by a quarter of their type's tolerance."""
        if sample.name not in self._nearby:
            values = [realise(call.inputs, tvm.cpu()) for call in sample.calls]
            dtypes = [np.dtype(str(t.dtype)) for t in tensors_in(values) if t.dtype.lanes == 1]
            samples = [
                sample._replace(calls=list(map(Invocation, [c.entry for c in sample.calls], moved)))
                for moved in nearby_inputs(values, type_tolerance(*dtypes) / 4)
            ]
            outcomes = self._run(self._original, samples)
            self._nearby[sample.name] = [each for each in outcomes if not isinstance(each, str)]
        return self._nearby[sample.name]

    def _run(
        self, compiled: Compiled, samples: Sequence[CheckSample], first: list[Output] | None = None
    ) -> list[_OutputsOrFailure]:
        outcomes: dict[int, _OutputsOrFailure] = {} if first is None else {0: first}
        with waiting("Checking the outputs"):
            while left := [at for at in range(len(samples)) if at not in outcomes]:
                calls = [call for at in left for call in samples[at].calls]
                counts = {at: len(samples[at].calls) for at in left}
                work = functools.partial(_run_each, counts, self._device.target, self._device.index)
                try:
                    if self._isolated:
                        outcomes |= run_in_child(work, [compiled], calls, "")
                    else:
                        outcomes |= work([compiled[0]], calls, lambda _: None)
                except ChildLostError as lost:
                    if lost.last_heartbeat is None:
                        raise
                    outcomes[int(lost.last_heartbeat)] = f"{lost.failure}."
        return [outcomes[at] for at in range(len(samples))]


def _may_crash(build: Build, samples: Sequence[CheckSample]) -> bool:
    """Whether what we drew could be a bad index, a divisor of 0, or a size that does not fit."""
    drawn = [[call.inputs for call in sample.calls] for sample in samples if sample.optional]
    if needs_child(build, samples[0].calls):
        return True
    tensors = [list(tensors_in(inputs)) for inputs in drawn]
    integers = any("int" in str(tensor.dtype) for each in tensors for tensor in each)
    resized = len({tuple(tuple(tensor.shape) for tensor in each) for each in tensors}) > 1
    return bool(drawn) and (integers or resized or is_data_dependent(build))


def _run_each(
    counts: dict[int, int],
    target: Any,
    index: int,
    compiled: list[Any],
    calls: list[Invocation],
    heartbeat: Heartbeat,
) -> dict[int, _OutputsOrFailure]:
    """`counts` gives the number of calls in each sample. A heartbeat is the sample's number."""
    tvm_device, waiting_calls = Device.of(target, index=index).tvm_device, iter(calls)
    outcomes: dict[int, _OutputsOrFailure] = {}
    for at, count in counts.items():
        own = [next(waiting_calls) for _ in range(count)]
        try:
            _, outcomes[at] = run_on_copies(str(at), compiled[0], own, tvm_device, heartbeat)
        except RooflineError as error:
            outcomes[at] = f"failed. {str(error).removeprefix(f'`{at}`: ')}"
    return outcomes


def _types(outputs: Sequence[Output]) -> list[Any]:
    return [None if output is None else output.dtype.name for output in outputs]
