"""Finds the calls that a module's kernels are tuned for, without running it."""

import contextlib
from collections.abc import Iterable
from typing import Any

import tvm

from ...core.errors import RooflineError
from ...core.findings import Findings
from ...core.progress import waiting
from ...core.work import TensorSpec
from ...measure.capture.build import Build
from ...measure.compiling import lower_relax
from ...measure.findings import findings_of
from ...measure.machine.device import Device
from ...measure.predict.predict import predict
from ...measure.predict.prediction import Prediction
from ...measure.timing.measurements import Measurements
from ...models.builder.bounds import CHECK_KERNEL
from ...models.check_samples import open_sizes
from ...models.inputs import Invocation, realise
from ...models.open_sizes import tuning_sizes, typical_sizes
from ...models.workload import Workload


def tuning_workload(workload: Workload) -> Workload:
    """Itself; or if its open sizes are too small to tune at, the same at larger ones."""
    if len(workload.calls) == 1:
        sizes = open_sizes(workload, workload.calls[0])
        ranges, shapes = workload.ranges, workload.shapes(workload.entries[0])
        batches = {str(shape[0]) for shape in shapes if shape}
        larger = tuning_sizes(typical_sizes(sizes, ranges, batches), ranges, shapes)
        if larger != sizes:
            with contextlib.suppress(RooflineError):  # The signature ties the sizes in some way.
                return workload.with_inputs(shapes=larger)
    return workload


def prediction_of(workload: Workload, lowered: Any, build: Build) -> Prediction:
    calls = [Invocation(c.entry, realise(c.inputs, tvm.cpu())) for c in workload.calls]
    return predict(lowered, build, calls)


def finds_the_calls(prediction: Prediction, measured: Findings) -> bool:
    return _kernel_calls(prediction.run.rows) == _kernel_calls(measured.rows)


def predicted_calls(workload: Workload, device: Device) -> tuple[Build, Findings]:
    """Its kernels, and their calls."""
    with waiting("Finding the calls"):
        module = lower_relax(workload, device.target, None)
        build = Build.without_code(module, device.target)
        run = prediction_of(workload, module, build).run
        return build, findings_of(run, Measurements(), device)


def _kernel_calls(rows: Iterable[Any]) -> set[tuple[str, tuple[Any, ...]]]:
    """Each kernel, with the tensors that it is called with."""
    return {
        (row.function, tuple(each for each in row.arguments if isinstance(each, TensorSpec)))
        for row in rows
        if row.kind == "kernel" and not row.function.startswith(CHECK_KERNEL)
    }
