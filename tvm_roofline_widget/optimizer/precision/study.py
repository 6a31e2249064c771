"""Finds which layers can be converted: it calibrates them, and measures the harm of each alone."""

import bisect
import collections
import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from tvm import relax

from ...core.precision import INT8, LayerCost, Results, worst_error
from ...core.progress import waiting
from ...measure.compiling import Compiled
from ...measure.machine.device import Device
from ...measure.runner import Runner
from ...models.check_samples import CheckSample, open_sizes
from ...models.inputs import Invocation
from ...models.intermediates import with_function, with_results
from ...models.layers.origins import origin_of
from ...models.workload import Workload
from ..kernels.calls import tuning_workload
from ..plan import rewrite_module
from ..rewrites.calls import key_of, operator_of, replace_chosen, value_of
from ..rewrites.conversion import Calibration, Conversion, LayerConverter, narrow_weight
from ..rewrites.weight_layers import WeightLayer, weight_layers
from ..rewrites.weights import weight_bytes
from .calibration import InputStatistics, calibrate
from .layer_times import layer_speedups
from .probes import compile_probe, probe_runner
from .samples import DividedSamples

_RANKING_S, _RANKING_SAMPLES = 8.0, 8
"""Each layer is tried alone on one sample, and on more while these last."""
_WORTH_ROUNDING = 1.1
_CACHED_WEIGHT_BYTES = 1 << 20
"""A layer alone finds its weights in the cache. In a model it does not, so a larger one gains."""
_NO_GAIN = "It would not gain."
_NOT_FINITE = "Its weights, or its inputs on the samples, are empty or not finite."
_HARMFUL = "It is among the most harmful."


class LayerChoice(NamedTuple):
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
        self._speedups: dict[int, float] = {}

    def choose(self, most_error: float) -> LayerChoice:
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
        return LayerChoice(Conversion(self._precision, self._entry, chosen), tuple(lines))

    def _line(self, at: int, chosen: Calibration | None, harm: float | None) -> LayerCost:
        layer = self._layers[at]
        operator = (operator_of(layer.call) or "").removeprefix("nn.")
        name = getattr(origin_of(layer.var), "layer", None) or f"{operator} {at + 1}"
        figures = self._speedups.get(at), harm
        if chosen is None:
            gains = layer.gains and not self._loses(at)
            reason = _HARMFUL if harm is not None else _NOT_FINITE if gains else _NO_GAIN
            return LayerCost(name, operator, "float32", None, *figures, reason)
        scale = None
        if self._precision == INT8 and not layer.is_lookup:
            scale = "run time" if chosen.step is None else "calibration"
        return LayerCost(name, operator, self._precision, scale, *figures, None)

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
        able_to = {at: each for at, each in found.items() if each is not None}
        self._speedups = self._time(
            {at: x for at, x in able_to.items() if not layers[at].is_lookup}
        )
        return {at: each for at, each in able_to.items() if not self._loses(at)}

    def _time(self, products: dict[int, Calibration]) -> dict[int, float]:
        if not products:
            return {}
        tuned = tuning_workload(self._workload)
        pairs = [(self._layers[at], each) for at, each in products.items()]
        where = open_sizes(tuned, tuned.calls[0]), self._skipped
        with waiting("Timing each layer"):
            speedups = layer_speedups(self._runner, self._precision, pairs, *where)
        return dict(zip(products, speedups, strict=True))

    def _loses(self, at: int) -> bool:
        is_small = weight_bytes(self._layers[at].weight.ty) < _CACHED_WEIGHT_BYTES
        return is_small and self._speedups.get(at, _WORTH_ROUNDING) < _WORTH_ROUNDING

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
        return compile_probe(workload.module, self._runner.device, self._skipped)


def _observe(
    device: Device, compiled: Compiled, calls: Sequence[Invocation], axes: Sequence[int]
) -> list[list[InputStatistics]]:
    outputs = probe_runner(device, compiled)
    return [list(map(InputStatistics.of, map(np.asarray, outputs(call)), axes)) for call in calls]


def _try_settings(
    device: Device,
    compiled: Compiled,
    calls: Sequence[Invocation],
    settings: Sequence[Sequence[bool]],
) -> list[float]:
    outputs = probe_runner(device, compiled)

    def results(switches: Sequence[bool]) -> Results:
        return [outputs(call, *map(np.array, switches)) for call in calls]

    expected = results([False] * len(settings[0]))
    return [worst_error(expected, results(each)) for each in settings]
