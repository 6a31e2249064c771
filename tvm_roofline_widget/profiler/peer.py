"""Profiles ONNX Runtime, and compares it with a model of TVM's or with itself."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import tvm

from ..core.changes import ComparisonData, OutputDifference, Speedup
from ..core.comparator import OutputPair, output_difference
from ..core.errors import RooflineError
from ..core.paired import total_speedup
from ..core.progress import waiting
from ..core.work import TensorSpec
from ..measure.compiling import Compiled, compile_workload
from ..measure.machine.device import Device
from ..measure.machine.disturbance import WaitMeter, waiting_pct
from ..measure.output_check import OutputCheck, check_samples, with_checkable_inputs
from ..measure.pair import TimedPair
from ..measure.peer import PeerSession, RuntimeRuns, time_peer, time_with_peer
from ..measure.runner import Runner
from ..models.inputs import ON_THE_COMMAND_LINE, Invocation, SyntheticInput, realise
from ..models.loading import load_workload
from ..models.onnx.dimensions import input_shapes, input_types
from ..models.onnx.peer import OnnxRuntime
from ..models.onnx.weights import load_graph, numpy_dtype
from ..models.pairs import SIDES, Pairing, about, pairing_by_name
from ..models.relax_specs import Shapes, checked_shapes
from ..models.workload import Workload
from ..tvm_glue.call_patches import unwatched
from ..tvm_glue.provenance import forget_abandoned
from ..tvm_glue.self_check import require_watching
from .compare import comparison_of
from .libraries import opened
from .peer_findings import peer_side
from .reporting import Profile, Settings, make_profile

NAME = "ONNX Runtime"
_ASK = f"Pass real inputs: `compare(before, after, *inputs)` {ON_THE_COMMAND_LINE}."


@unwatched()
def profile_peer(
    peer: OnnxRuntime, inputs: Sequence[Any], shapes: Shapes | None, settings: Settings
) -> Profile:
    device, meter = Device.of(None), WaitMeter()
    values = realise(_call_of(peer, inputs, shapes).inputs, tvm.cpu())
    runs = time_peer(peer, values, settings.budget)
    waited_pct = waiting_pct(meter.read())
    try:
        with waiting("Counting"):
            findings = peer_side(peer, runs, values, device.target).findings
            labelled = replace(settings, label=settings.label or NAME)
            return make_profile(replace(findings, waiting_pct=waited_pct), [], device, labelled)
    finally:
        forget_abandoned()


def _call_of(peer: OnnxRuntime, inputs: Sequence[Any], shapes: Shapes | None) -> Invocation:
    """The inputs, or synthetic ones."""
    if inputs and shapes:
        raise RooflineError("Give inputs or shapes=, not both: inputs have shapes of their own.")
    if inputs:
        return Invocation("main", tuple(inputs))
    graph = (load_graph(peer.file) if peer.file else peer.source).graph
    sizes = input_shapes(graph, checked_shapes(shapes), symbolic=False)
    types = input_types(graph).items()
    specs = (TensorSpec(numpy_dtype(ty.elem_type).name, tuple(sizes[name])) for name, ty in types)
    return Invocation("main", tuple(SyntheticInput(spec, at) for at, spec in enumerate(specs)))


@unwatched()
def compare_with_peer(
    values: Sequence[Any],
    entry: str | None,
    inputs: Sequence[Any],
    shapes: Shapes | None,
    target: Any,
    settings: Settings,
) -> ComparisonData:
    """Time two models of which at least one is a peer, and compare their outputs."""
    device = Device.of(target)
    if device.is_gpu:
        raise RooflineError(f"{NAME} is compared on this CPU only. Leave target= out.")
    require_watching()
    models = [opened(value, entry, inputs, pipeline=settings.pipeline) for value in values]
    sources = [each.source if isinstance(each, OnnxRuntime) else each for each in models]
    pairing = pairing_by_name(sources, entry)
    own = next((at for at, each in enumerate(models) if not isinstance(each, OnnxRuntime)), None)
    try:
        with Runner(device, _ASK) as runner:
            if own is None:
                call, isolated = _call_of(models[0], inputs, shapes), False
            else:
                with about(SIDES[own]):
                    given = pairing.inputs(inputs) if own else inputs
                    workload = _model(load_workload(models[own], entry, given, shapes))
                    models[own] = compile_workload(workload, device.target, settings.pipeline)
                    workload = with_checkable_inputs(workload, models[own], runner)
                (call,), isolated = workload.calls, runner.isolates(workload.calls, models[own])
                call = pairing.reversed().call(call) if own else call
            arguments = call, pairing, settings.budget, True, *models
            sides, samples = runner.run(time_with_peer, *arguments, isolated=isolated)
            if own is None:
                pair = OutputPair("the inputs", sides[0].outputs, pairing.outputs(sides[1].outputs))
                outputs = output_difference([pair], pairing.output_names)
            else:
                paired = pairing.reversed() if own else pairing
                outputs = _against(runner, workload, models[own], models[1 - own], paired, own)
        with waiting("Counting"):
            calls = call, pairing.call(call)
            timed = [
                peer_side(model, side, realise(each.inputs, tvm.cpu()), device.target)
                if isinstance(side, RuntimeRuns)
                else side
                for model, side, each in zip(models, sides, calls, strict=True)
            ]
        builds = [[each.build] if isinstance(each, Compiled) else [] for each in models]
        labels = [NAME if isinstance(each, OnnxRuntime) else "TVM" for each in models]
        return comparison_of(TimedPair(timed, samples), builds, outputs, device, settings, labels)
    finally:
        models.clear()
        forget_abandoned()


def _model(workload: Workload) -> Workload:
    if not workload.is_relax:
        raise RooflineError(f"It is a PrimFunc, and {NAME} can be compared only with a model.")
    return workload


def _against(
    runner: Runner,
    workload: Workload,
    compiled: Compiled,
    peer: OnnxRuntime,
    pairing: Pairing,
    side: int,
) -> OutputDifference:
    """Hold the peer's outputs against those of TVM's model, which is on that side."""
    samples = check_samples(workload, compiled, runner.device, keep_given=True)
    check, session = OutputCheck(runner, compiled, samples, pairing.output_names), PeerSession(peer)

    def outputs(calls: Sequence[Invocation]) -> Any:
        return pairing.outputs(session.outputs(pairing.inputs(calls[0].inputs)))

    return check.of_runtime(outputs, NAME)


def speedup_over_peer(
    runner: Runner, peer: OnnxRuntime, compiled: Compiled, call: Invocation, seconds: float
) -> Speedup:
    """The time of the peer over that of its own model as TVM has compiled it."""
    work = functools.partial(runner.run, isolated=runner.isolates([call], compiled))
    return total_speedup(work(time_with_peer, call, Pairing(), seconds, False, peer, compiled)[1])
