"""Finds which layers can be converted: it calibrates them, and measures the harm of each alone."""

import bisect
import collections
import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from tvm import relax

from ...core.comparator import Output
from ...core.errors import RooflineError, tvm_errors
from ...core.precision import INT8, LayerCost, Results, worst_error
from ...core.progress import waiting
from ...counting.signature import bind_arguments, symbol_names
from ...measure.child_process import heartbeat
from ...measure.compiling import Compiled, compile_module
from ...measure.machine.device import Device
from ...measure.runner import Runner
from ...measure.runs import as_arrays
from ...models.builder.bounds import CHECK_KERNEL
from ...models.check_samples import CheckSample
from ...models.inputs import Invocation, realise
from ...models.intermediates import with_function, with_results
from ...models.layers.origins import origin_of
from ...models.workload import Workload
from ...tvm_glue.tvm_log import without_tvm_log
from ..graph_search import rewritten_by
from ..kernels.proposals import freedoms_in, kernel_proposals
from ..plan import rewrite_module
from ..rewrites.calls import key_of, operator_of, replace_chosen, value_of
from ..rewrites.conversion import Calibration, Conversion, LayerConverter, narrow_weight
from ..rewrites.registry import BEFORE_CONVERSION, REWRITES
from ..rewrites.weight_layers import WeightLayer, weight_layers
from .calibration import InputStatistics, calibrate
from .samples import DividedSamples

_RANKING_S, _RANKING_SAMPLES = 8.0, 8
"""Each layer is tried alone on one sample, and on more while these last."""
_OPEN_SIZE = 64
_NO_GAIN = "It would not gain."
_NOT_FINITE = "Its weights, or its inputs on the samples, are empty or not finite."
_HARMFUL = "It is among the most harmful."


class Choice(NamedTuple):
    conversion: Conversion
    layers: tuple[LayerCost, ...]


class LayerStudy:
    """`prepared` has had the rewrites that come before a conversion."""

    def __init__(
        self,
        runner: Runner,
        prepared: Workload,
        precision: str,
        samples: DividedSamples,
        skipped: Collection[str],
    ) -> None:
        self._runner, self._workload, self._precision = runner, prepared, precision
        self._samples, self._skipped, (self._entry,) = samples, skipped, prepared.entries
        self._layers = weight_layers(prepared.function(self._entry))

    def choose(self, most_error: float) -> Choice:
        """All layers that gain, less the fewest of the most harmful with which the error holds."""
        found, harms, judging = self._calibrations, self._harms, self._samples.judging
        ranked = sorted(found, key=lambda at: -harms[at])

        def holds(spared: int) -> bool:
            with waiting("Choosing the layers"):
                return self._errors(judging, [ranked[spared:]])[0] <= most_error

        # Often none is spared. Else the error falls nearly always as more are, so halving will do.
        spared = (
            0 if not found or holds(0) else bisect.bisect(range(len(ranked)), False, 1, key=holds)
        )
        chosen = {at: found[at] for at in sorted(ranked[spared:])}
        lines = (self._line(at, chosen.get(at), harms.get(at)) for at in range(len(self._layers)))
        return Choice(Conversion(self._precision, self._entry, chosen), tuple(lines))

    def _line(self, at: int, chosen: Calibration | None, harm: float | None) -> LayerCost:
        layer = self._layers[at]
        operator = (operator_of(layer.call) or "").removeprefix("nn.")
        name = getattr(origin_of(layer.var), "layer", None) or f"{operator} {at + 1}"
        if chosen is None:
            reason = _HARMFUL if harm is not None else _NOT_FINITE if layer.gains else _NO_GAIN
            return LayerCost(name, operator, "float32", None, harm, reason)
        scale = "run time" if chosen.step is None else "calibration"
        has_one = self._precision == INT8 and not layer.is_lookup
        return LayerCost(name, operator, self._precision, scale if has_one else None, harm, None)

    @functools.cached_property
    def _calibrations(self) -> dict[int, Calibration]:
        """For each layer that could be converted."""
        layers = self._layers
        able = [
            at for at, x in enumerate(layers) if x.gains and np.isfinite(value_of(x.weight)).all()
        ]
        found: dict[int, Calibration | None] = dict.fromkeys(able, Calibration())
        products = [at for at in able if not layers[at].is_lookup and self._precision == INT8]
        if products:
            readers = collections.Counter(key_of(layer.weight) for layer in layers)
            for at, seen in zip(products, self._statistics(products), strict=True):
                shared = readers[key_of(layers[at].weight)] > 1
                found[at] = calibrate(
                    seen, is_convolution=layers[at].is_convolution, shares_weights=shared
                )
        return {at: each for at, each in found.items() if each is not None}

    def _statistics(self, places: Sequence[int]) -> Iterator[Sequence[InputStatistics]]:
        """For each of those layers, a line for each sample."""

        def inputs(func: Any) -> list[Any]:
            layers = weight_layers(func)
            return [layers[at].call.args[0] for at in places]

        with waiting("Calibrating"):
            probe = self._compile(with_results(self._workload, inputs))
            axes = [self._layers[at].channel_axis for at in places]
            calls = [sample.calls[0] for sample in self._samples.calibrating]
            return zip(*self._runner.run(_observe, probe, calls, axes, isolated=True), strict=True)

    @functools.cached_property
    def _harms(self) -> dict[int, float]:
        """The model's error with each layer converted alone: the root of its mean square."""
        alone, squares = [[at] for at in self._calibrations], list[Any]()
        if not alone:
            return {}
        self._switchable  # noqa: B018 (It is built before the clock starts.)
        for sample in self._samples.calibrating[:_RANKING_SAMPLES]:
            start = monotonic()
            with waiting("Measuring each layer's error"):
                squares.append(np.square(self._errors([sample], alone)))
            if (monotonic() - start) * (len(squares) + 1) > _RANKING_S:
                break
        return dict(zip(self._calibrations, np.sqrt(np.mean(squares, 0)).tolist(), strict=True))

    def _errors(self, samples: Sequence[CheckSample], sets: Sequence[Sequence[int]]) -> list[float]:
        """The model's error with each of those sets of layers converted."""
        settings = [[at in each for at in self._calibrations] for each in sets]
        calls = [sample.calls[0] for sample in samples]
        return self._runner.run(_try_settings, self._switchable, calls, settings, isolated=True)

    @functools.cached_property
    def _switchable(self) -> Compiled:
        """The model with both forms of each layer. A further input for each chooses one."""
        func = self._workload.function(self._entry)
        switches = {
            at: relax.Var(f"switch_{at}", relax.TensorType([], "bool")) for at in self._calibrations
        }
        convert = LayerConverter(functools.partial(narrow_weight, self._precision))

        def either(at: int, layer: WeightLayer, call: Any, builder: Any) -> Any:
            narrow = builder.emit(convert(layer, self._calibrations[at], call, builder))
            return relax.op.where(switches[at], narrow, builder.emit(call))

        def with_both(module: Any) -> Any:
            params = [*func.params, *switches.values()]
            module = with_function(module, func, params, func.body)
            layers = {at: self._layers[at] for at in switches}
            chosen = {key_of(x.call): functools.partial(either, at, x) for at, x in layers.items()}
            return replace_chosen(module, "SwitchLayers", chosen)

        return self._compile(
            replace(self._workload, module=rewrite_module(self._workload.module, with_both))
        )

    def _compile(self, workload: Workload) -> Compiled:
        """With each kernel's likeliest implementation, unchecked. The result has its own check."""
        device, left_out = self._runner.device, {*BEFORE_CONVERSION, *self._skipped}
        names = [name for name in REWRITES if name not in left_out]
        plan, module = rewritten_by(workload.module, names, legalize=True)
        freedoms, found = freedoms_in(module, self._skipped), {}
        for name, func in plan.kernels.items():
            if name.startswith(("reshape", CHECK_KERNEL)):
                continue
            with (
                contextlib.suppress(RooflineError, StopIteration),
                tvm_errors(name),
                without_tvm_log(),
            ):
                sizes = bind_arguments(func, dict.fromkeys(symbol_names(func), _OPEN_SIZE), {})
                found[name] = next(kernel_proposals([func], sizes, device, freedoms[name]))
        with contextlib.suppress(RooflineError):
            faster = replace(plan, implementations=found).implement(module)
            return compile_module(replace(workload, module=faster), device.target)
        return compile_module(replace(workload, module=module), device.target)


def _caller(device: Device, compiled: Compiled) -> Callable[..., list[Output]]:
    machine = relax.VirtualMachine(compiled.runtime_module, device.tvm_device)

    def outputs(call: Invocation, *more: Any) -> list[Output]:
        heartbeat()
        with tvm_errors("The model fails on a sample"):
            return as_arrays(
                machine[call.entry](*realise((*call.inputs, *more), device.tvm_device))
            )

    return outputs


def _observe(
    device: Device, compiled: Compiled, calls: Sequence[Invocation], axes: Sequence[int]
) -> list[list[InputStatistics]]:
    outputs = _caller(device, compiled)
    return [list(map(InputStatistics.of, map(np.asarray, outputs(call)), axes)) for call in calls]


def _try_settings(
    device: Device,
    compiled: Compiled,
    calls: Sequence[Invocation],
    settings: Sequence[Sequence[bool]],
) -> list[float]:
    outputs = _caller(device, compiled)

    def results(switches: Sequence[bool]) -> Results:
        return [outputs(call, *map(np.array, switches)) for call in calls]

    expected = results([False] * len(settings[0]))
    return [worst_error(expected, results(each)) for each in settings]
