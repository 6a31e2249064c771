"""All that a version must pass before `optimize` hands it over."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tvm import relax

from ..core.changes import OutputDifference
from ..core.comparator import Output
from ..core.errors import RooflineError, tvm_errors
from ..core.words import listed
from ..measure.compiling import CompiledSubject
from ..measure.machine.device import Device
from ..measure.output_check import Compiled, OutputCheck, calls_to_check, more_samples
from ..models.check_samples import CheckSample, first_sample
from ..models.inputs import Invocation, invocations
from ..models.intermediates import with_intermediates
from ..models.workload import Subject
from ..profiler.model_runs import ASK_FOR_INPUTS
from .recipe import Recipe

_UNCHECKED = (
    "Each new kernel was checked on its own, but the whole model was not, and fast math was left "
    f"out. {ASK_FOR_INPUTS}"
)


class ModelCheck:
    """The entry's outputs; the tensors before those that show nothing; and the other entries."""

    def __init__(
        self,
        subject: Subject,
        ready: CompiledSubject,
        samples: Sequence[CheckSample],
        first: list[Output],
        output_names: Sequence[str],
        device: Device,
        compile_module: Callable[[Any], Compiled],
    ) -> None:
        """`first` are the original's outputs on the first of the user's samples."""
        self._ready, self._device, self._compile = ready, device, compile_module
        self.warnings: list[str] = []
        samples = self._with_synthetic(subject, samples)
        self._outputs = OutputCheck(ready[:2], samples, device, output_names, first)
        self._earlier: tuple[Subject, OutputCheck] | None = None
        itself = self._outputs.of_itself()
        if not itself.agrees and subject.is_relax:
            self._look_earlier(subject, samples, [not line.agrees for line in itself.lines])
        self.can_fail = bool(self._earlier) or any(line.agrees for line in itself.lines)
        if not self.can_fail:
            self.warnings.append(_UNCHECKED)
        self._other_entries = self._checks_of_other_entries(subject)

    def of_the_original(self) -> OutputDifference:
        return self._outputs.of_itself()

    def require(
        self, recipe: Recipe, compiled: Compiled, first: list[Output] | None = None
    ) -> OutputDifference:
        """Raises if the recipe's module, which is `compiled`, answers differently."""
        outputs = _required(self._outputs.of(compiled, first))
        for entry, check in self._other_entries.items():
            _required(check.of(compiled), f"In the entry {entry!r}: ")
        if self._earlier is None:
            return outputs
        subject, check = self._earlier
        before = check.of(self._compile(recipe.for_another(subject).module()))
        shown = listed(repr(line.name) for line in before.lines if line.agrees)
        _required(before, "In the tensors before the outputs: ")
        instead = f"So the tensors before them were checked, and agree: {shown}."
        return outputs._replace(summary=f"{outputs.summary} {instead}")

    def _with_synthetic(self, subject: Subject, given: Sequence[CheckSample]) -> list[CheckSample]:
        return [*given, *more_samples(subject, given[0].calls, self._ready.build, self._device)]

    def _look_earlier(
        self, subject: Subject, samples: Sequence[CheckSample], blind: Sequence[bool]
    ) -> None:
        # No user sees these tensors, and rounding may be all that some of them hold.
        lenient = [sample._replace(optional=True) for sample in samples]
        with contextlib.suppress(RooflineError), tvm_errors("No earlier tensor can be returned"):
            if found := with_intermediates(subject, blind):
                earlier, names = found
                check = OutputCheck(self._compile(earlier.module), lenient, self._device, names)
                if any(line.agrees for line in check.of_itself().lines):
                    self._earlier = earlier, check

    def _checks_of_other_entries(self, subject: Subject) -> dict[str, OutputCheck]:
        """The rewrites change these too, so they are checked on synthetic inputs where possible."""
        checks = {}
        for func in subject.module.functions.values():
            name = isinstance(func, relax.Function) and func.attrs.get("global_symbol")
            if not name or name in subject.entries:
                continue
            other = replace(subject, entries=(str(name),))
            with contextlib.suppress(RooflineError):
                calls = calls_to_check(self._ready, invocations(other), self._device, "")
                samples = self._with_synthetic(other, [first_sample(calls)])
                checks[str(name)] = OutputCheck(self._ready[:2], samples, self._device)
                continue
            self.warnings.append(
                f"The entry {str(name)!r} was rewritten too, and could not be run to check it. "
                "Check it with `compare(subject, result.mod, *inputs, entry=...)`."
            )
        return checks


def given_samples(
    subject: Subject, calls: Sequence[Invocation], samples: Sequence[Sequence[Any]]
) -> list[CheckSample]:
    """The inputs, and then the user's `samples=`."""
    found = [first_sample(calls)]
    for number, inputs in enumerate(samples):
        name = f"your samples (samples[{number}])"
        try:
            found.append(CheckSample(name, invocations(subject, inputs)))
        except RooflineError as error:
            raise RooflineError(f"samples[{number}]: {error}") from None
    return found


def _required(difference: OutputDifference, where: str = "") -> OutputDifference:
    if difference.agrees is False:
        raise RooflineError(where + difference.summary)
    return difference
