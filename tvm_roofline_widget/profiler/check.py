"""Checks the import of a model against the framework that it came from."""

from collections.abc import Iterable

from ..core.import_check import ImportVerdict
from ..measure.compiling import compile_workload
from ..measure.machine.device import Device
from ..measure.output_check import OutputCheck, check_samples, with_checkable_inputs
from ..measure.runner import Runner
from ..measure.source_check import SourceCheck
from ..models.inputs import ON_THE_COMMAND_LINE
from ..models.workload import Workload
from ..tvm_glue.call_patches import unwatched
from ..tvm_glue.provenance import forget_abandoned
from ..tvm_glue.self_check import require_watching

_ASK = f"Pass real inputs: `check(source, *inputs)` {ON_THE_COMMAND_LINE}."


@unwatched()
def check_workloads(workloads: Iterable[Workload], device: Device) -> ImportVerdict:
    """Check imports of one model: the first layer by layer, and the others where they differ."""
    require_watching()
    verdicts: list[ImportVerdict] = []
    try:
        with Runner(device, _ASK) as runner:
            for workload in workloads:
                compiled = compile_workload(workload, device.target)
                workload = with_checkable_inputs(workload, compiled, runner)
                samples = check_samples(workload, compiled, device, keep_given=True)
                results = OutputCheck(runner, compiled, samples).expected
                verdicts.append(SourceCheck(runner, workload).of(results, every_layer=not verdicts))
                if verdicts[-1].agrees is False:
                    return verdicts[-1]
    finally:
        forget_abandoned()
    return verdicts[0]
