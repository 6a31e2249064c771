"""Times each product alone, in float32 and converted, since a thin one can lose."""

import functools
from collections.abc import Collection, Hashable, Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np
import tvm_ffi
from tvm import relax

from ...measure.child_process import heartbeat
from ...measure.compiling import Compiled
from ...measure.machine.device import Device
from ...measure.runner import Runner
from ...models.builder.sizes import as_size, evaluated, symbols_in
from ...models.inputs import realise
from ..rewrites.calls import Replacement, static_shape
from ..rewrites.conversion import Calibration, LayerConverter, narrow_weight
from ..rewrites.weight_layers import WeightLayer
from .probes import SOME_SIZE, compile_probe

_TURNS, _TURN_S = 5, 0.004
_FORMS = "wide", "narrow"


def layer_speedups(
    runner: Runner,
    precision: str,
    layers: Sequence[tuple[WeightLayer, Calibration]],
    sizes: Mapping[str, int],
    skipped: Collection[str],
) -> list[float]:
    """Each one's gain from the precision, where open sizes have those values."""
    builder, numbers = relax.BlockBuilder(), dict[Hashable, int]()
    shapes, kinds = list[tuple[int, ...]](), list[Hashable]()
    for layer, calibration in layers:
        shape, weight = _input_shape(layer, sizes), tuple(static_shape(layer.weight.ty) or ())
        how = tvm_ffi.structural_hash(layer.call.attrs), layer.transposed
        kinds.append(kind := (shape, weight, how, calibration.step is None, calibration.zero == 0))
        if kind not in numbers:
            numbers[kind] = len(shapes)
            convert = LayerConverter(functools.partial(narrow_weight, precision))
            forms = None, functools.partial(convert, layer, calibration)
            for name, form in zip(_FORMS, forms, strict=True):
                _add_function(builder, f"{name}_{len(shapes)}", layer, shape, form)
            shapes.append(shape)
    probe = compile_probe(builder.get(), runner.device, skipped)
    speedups = runner.run(_time_both, probe, shapes, isolated=True)
    return [speedups[numbers[kind]] for kind in kinds]


def _add_function(
    builder: Any, name: str, layer: WeightLayer, shape: Sequence[int], convert: Replacement | None
) -> None:
    x, weight = relax.Var("x", relax.TensorType(shape, "float32")), layer.weight
    with builder.function(name, [x]):
        with builder.dataflow():
            weight = relax.op.permute_dims(weight) if layer.transposed else weight
            call = relax.Call(layer.call.op, [x, weight], layer.call.attrs)
            result = builder.emit_output(convert(call, builder) if convert else call)
        builder.emit_func_output(result)


def _input_shape(layer: WeightLayer, sizes: Mapping[str, int]) -> tuple[int, ...]:
    dims = list(layer.call.args[0].ty.shape.values)
    values = {each: sizes.get(str(each.name), SOME_SIZE) for each in symbols_in(*dims)}
    return tuple(evaluated(as_size(dim), values) for dim in dims)


def _time_both(device: Device, compiled: Compiled, shapes: Sequence[Sequence[int]]) -> list[float]:
    machine, speedups = relax.VirtualMachine(compiled.runtime_module, device.tvm_device), []
    for number, shape in enumerate(shapes):
        x = realise(np.random.default_rng(0).random(shape, np.float32), device.tvm_device)
        calls = [functools.partial(machine[f"{form}_{number}"], x) for form in _FORMS]
        wide_s, narrow_s = np.min([list(map(_least_s, calls)) for _ in range(_TURNS)], axis=0)
        speedups.append(float(wide_s / narrow_s))
    return speedups


def _least_s(call: Any) -> float:
    heartbeat()
    times_s: list[float] = []
    while sum(times_s) < _TURN_S:
        start = perf_counter()
        call()
        times_s.append(perf_counter() - start)
    return min(times_s)
