"""Converts the layers that have weights to int8 or bfloat16. All between them stays as it is."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from tvm import relax

from ...tvm_glue.relax_reader import rank
from .byte_products import centred_sums, channel_shape, narrow_product
from .calls import (
    ROUNDING_KERNEL,
    constant_of,
    dtype_of,
    key_of,
    replace_chosen,
    value_of,
    without_dead_code,
)
from .fast_math import ROUGH_FORMS, use_fast_math
from .fusion import OPAQUE
from .rounding import (
    along_axis,
    nearest_bfloat16,
    nearest_bytes,
    quantised_by_channel,
    quantization_steps,
    rescaled,
)
from .weight_layers import WeightLayer, entry_function, weight_layers

_ELEMWISE = 0
"""The pattern of a kernel that FuseOps joins to a product before it."""


class Calibration(NamedTuple):
    """How a product's input becomes bytes, by what the samples showed of it."""

    zero: int = 128
    """The byte that stands for 0."""
    step: float | None = None
    """Between two bytes. Without one, each image or row gets its own at run time."""
    factors: tuple[float, ...] = ()
    """They even out the channels first. The weights are divided by the same."""
    means: tuple[float, ...] = ()
    """Of each channel. What rounded weights make of these is taken off the result."""


class NarrowWeight(NamedTuple):
    """Constants. In int8, all but the first have a number for each output."""

    values: Any
    scales: Any = None
    totals: Any = None
    """The sum of its weights."""
    corrections: Any = None


def narrow_weight(precision: str, layer: WeightLayer, calibration: Calibration) -> NarrowWeight:
    values, (outputs, inputs) = value_of(layer.weight), layer.axes
    if precision == "bfloat16":
        return NarrowWeight(constant_of(values.astype("bfloat16")))
    factors = along_axis(calibration.factors or 1, inputs, values.ndim)
    integers, scales = quantised_by_channel(values / factors, outputs, inputs)
    if layer.is_lookup:
        return NarrowWeight(constant_of(integers), constant_of(scales[:, None]))
    others = tuple(axis for axis in range(values.ndim) if axis != outputs)
    lost = values - integers * along_axis(scales, outputs, values.ndim) * factors
    corrections = (lost * along_axis(calibration.means or 0, inputs, values.ndim)).sum(others)
    vectors = scales, integers.sum(others, dtype="int32"), corrections
    shaped = (each.reshape(channel_shape(layer.call)) for each in vectors)
    return NarrowWeight(*map(constant_of, (integers, *shaped)))


class LayerConverter:
    """Gives what stands for a layer's call. Layers that read one tensor share its narrow form."""

    def __init__(self, weight_of: Callable[[WeightLayer, Calibration], NarrowWeight]) -> None:
        self._weight_of, self._made = weight_of, dict[tuple[Any, ...], Any]()

    def __call__(self, layer: WeightLayer, found: Calibration, call: Any, builder: Any) -> Any:
        weight = self._weight_of(layer, found)
        values = self._once(lambda: weight.values, key_of(layer.weight), layer.axes, found.factors)
        if layer.transposed:
            values = builder.emit(relax.op.permute_dims(values))
        x, place = call.args[0], (layer.block, key_of(call.args[0]), layer.is_convolution)
        if layer.is_lookup:
            result = _looked_up(builder, call, values, weight.scales)
        elif weight.scales is None:
            left = self._once(lambda: _rounded_input(builder, x), *place)
            result = narrow_product(call, left, values, "float32")
        else:
            quantise = functools.partial(_quantised_activations, builder, layer, found, x)
            left, steps = self._once(quantise, *place, found._replace(means=()))
            zero = constant_of(np.array(found.zero, "int32")) if found.zero else None
            sums = centred_sums(builder, call, left, zero, values, weight.totals)
            operands = sums, weight.scales, steps, weight.corrections
            result = builder.call_te(rescaled, *operands, **_kernel("rescale", _ELEMWISE))
        dtype = dtype_of(layer.call)
        return result if dtype == "float32" else builder.emit(result).astype(dtype)

    def _once(self, make: Callable[[], Any], *key: Any) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]


def _as_float(builder: Any, x: Any) -> Any:
    return x if dtype_of(x) == "float32" else builder.emit(x.astype("float32"))


def _quantised_activations(
    builder: Any, layer: WeightLayer, found: Calibration, x: Any
) -> tuple[Any, Any]:
    """The bytes, and their steps."""
    channels, ndim = layer.channel_axis, rank(x)
    count = int(layer.weight.ty.shape[layer.axes[1]])
    factors = constant_of(np.array(found.factors or [1] * count, "float32"))
    if found.step is None:
        layout = layer.call.attrs.data_layout if layer.is_convolution else "N" * (ndim - 1) + "C"
        axes = [axis for axis, letter in enumerate(layout) if letter != "N"]
        find = functools.partial(quantization_steps, axes, channels, 255 - found.zero)
        steps = builder.emit_te(find, x, factors, primfunc_name_hint="quantization_steps")
    else:
        steps = constant_of(np.full([1] * ndim, found.step, "float32"))
    operands = x, factors, steps, constant_of(np.array([found.zero], "float32"))
    quantise = functools.partial(nearest_bytes, channels)
    return builder.emit_te(quantise, *operands, **_kernel("quantize", _ELEMWISE)), steps


def _rounded_input(builder: Any, x: Any) -> Any:
    """It is fused with nothing, as its formula would repeat that of the kernel before it."""
    return builder.emit_te(nearest_bfloat16, x, **_kernel(ROUNDING_KERNEL, OPAQUE))


def _kernel(name: str, pattern: int) -> dict[str, Any]:
    return {"primfunc_name_hint": name, "primfunc_attrs": {"op_pattern": pattern}}


def _looked_up(builder: Any, call: Any, table: Any, scales: Any) -> Any:
    """An index out of range still gives what the call says, by its scale."""
    indices = call.args[1]
    if scales is None:
        return _as_float(builder, builder.emit(relax.Call(call.op, [table, indices], call.attrs)))
    mode = "clip" if call.attrs.mode == "nan" else call.attrs.mode
    rows = _as_float(builder, builder.emit(relax.op.take(table, indices, 0, mode)))
    return rows * builder.emit(relax.Call(call.op, [scales, indices], call.attrs))


class Conversion(NamedTuple):
    """A rewrite that lowers the precision of some layers."""

    precision: str
    entry: str
    layers: Mapping[int, Calibration]
    """By their place in `weight_layers`."""
    rough_math: bool = False
    """Beside bytes, erf and GELU need only four digits."""

    def __call__(self, mod: Any) -> Any:
        found = weight_layers(entry_function(mod, self.entry))
        convert = LayerConverter(functools.partial(narrow_weight, self.precision))
        chosen = {
            key_of(found[at].call): functools.partial(convert, found[at], calibration)
            for at, calibration in self.layers.items()
        }
        mod = without_dead_code(replace_chosen(mod, "LowerPrecision", chosen))
        return use_fast_math(mod, ROUGH_FORMS) if self.rough_math else mod
