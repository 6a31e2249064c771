"""Converts the layers that have weights to int8 or bfloat16. All between them stays as it is."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tvm import relax, te, tirx

from ...tvm_glue.relax_reader import rank, relax_functions
from .byte_products import MOST_TERMS, centred_sums, channel_shape, filter_axes, narrow_product
from .calls import (
    ROUNDING_KERNEL,
    constant_of,
    dtype_of,
    is_constant,
    key_of,
    operator_of,
    replace_chosen,
    static_shape,
    value_of,
    without_dead_code,
)
from .fusion import OPAQUE

Span = tuple[float, float]
"""The least and the greatest input of a layer, as calibration found them."""

_LEAST_SPEEDUP = 2
"""Of any dot product over float32's multiply-add."""
_PER_INPUT, _PER_OUTPUT = 8, 4
"""What rounding an input and rescaling a sum cost, in multiply-adds."""
_SHORTEST_ROW, _FEWEST_ROWS = 32, 16
"""Of a table. Each row gets a scale."""
_TINY = 1e-30


class WeightLayer(NamedTuple):
    """A matmul, a convolution or a lookup, and its weight as that is stored."""

    var: Any
    call: Any
    block: int
    weight: Any
    transposed: bool
    """The call takes the transpose of that."""

    @property
    def is_lookup(self) -> bool:
        return operator_of(self.call) == "take"

    @property
    def is_calibrated(self) -> bool:
        """A convolution's inputs share one scale. Each row of a matmul gets its own, as it comes."""
        return operator_of(self.call) not in ("take", "matmul")

    @property
    def axes(self) -> tuple[int, int] | None:
        """In the stored weight: that of the outputs, which get a scale each, and the inputs'."""
        found = (0, 1) if self.is_lookup else filter_axes(self.call)
        return found and (found[::-1] if self.transposed else found)

    @property
    def gains(self) -> bool:
        """Whether narrow numbers would save more than it costs to make them."""
        if (axes := self.axes) is None:
            return False
        shape = static_shape(self.weight.ty) or []
        outputs, inputs = (shape[axis] for axis in axes)
        if self.is_lookup:
            return outputs >= _FEWEST_ROWS and inputs >= _SHORTEST_ROW
        if not 0 < (products := math.prod(shape)) <= MOST_TERMS * outputs:
            return False
        padded = products // inputs * -(-inputs // 4) * 4
        return padded / _LEAST_SPEEDUP + _PER_INPUT * inputs + _PER_OUTPUT * outputs < products


def weight_layers(func: Any, is_weight: Callable[[Any], bool] = is_constant) -> list[WeightLayer]:
    """Those of a function, in order. Any in its branches and in other functions are left out."""
    found, values = [], dict[int, Any]()
    for number, block in enumerate(func.body.blocks):
        for var, call in ((binding.var, binding.value) for binding in block.bindings):
            values[key_of(var)], operator = call, operator_of(call) or ""
            if operator == "take" and call.attrs.axis == 0 and rank(call.args[0]) == 2:
                weight = call.args[0]
            elif operator.startswith("nn.conv") or (operator == "matmul" and filter_axes(call)):
                weight = call.args[1]
            else:
                continue
            before = values.get(key_of(weight))
            transposed = operator_of(before) == "permute_dims" and rank(weight) == 2
            transposed = transposed and (before.attrs.axes or [1])[0] % 2 == 1
            weight = before.args[0] if transposed else weight
            wide = "float" in (dtype_of(weight) or "") and dtype_of(weight) == dtype_of(call.args[0])
            if wide and static_shape(weight.ty) and is_weight(weight):
                found.append(WeightLayer(var, call, number, weight, transposed))
    return found


class NarrowWeight(NamedTuple):
    """Constants. In int8, each output has a scale, and the sum of its weights."""

    values: Any
    scales: Any = None
    totals: Any = None


def narrow_weight(layer: WeightLayer, precision: str) -> NarrowWeight:
    assert layer.axes is not None
    values = value_of(layer.weight)
    if precision == "bfloat16":
        return NarrowWeight(constant_of(values.astype("bfloat16")))
    integers, scales = _quantised_by_channel(values, *layer.axes)
    others = tuple(at for at in range(values.ndim) if at != layer.axes[0])
    return NarrowWeight(*map(constant_of, (integers, scales, integers.sum(others, dtype="int32"))))


def _quantised_by_channel(values: NDArray[Any], outputs: int, inputs: int) -> tuple[Any, Any]:
    """Integers and scales, such that no two neighbours along `inputs` add up to more than 128.

    x86 before VNNI adds two products in 16 bits. Few weights are large, so this costs little.
    """
    rows = np.moveaxis(values, (outputs, inputs), (0, -1))
    pairs = rows[..., 0:-1:2] + rows[..., 1::2]
    others = tuple(range(1, values.ndim))
    largest = np.maximum(abs(rows).max(others), abs(pairs).max(others, initial=_TINY))
    scales = largest / np.float32(126.99)
    divisors = np.expand_dims(scales, [at for at in range(values.ndim) if at != outputs])
    return np.rint(values / divisors).astype("int8"), scales


def input_step(span: Span) -> tuple[float, int]:
    """The scale and the zero point with which a byte covers a span, and 0 exactly."""
    least, most = min(span[0], 0), max(span[1], 0)
    scale = max((most - least) / 255, _TINY)
    return scale, round(-least / scale)


def nearest_byte(x: Any, factor: Any, zero: Any) -> Any:
    """Inside a kernel: `x * factor + zero`, rounded, and held to what uint8 has."""
    low, high = (tirx.const(n, "float32") for n in (0, 255))
    shifted = x.astype("float32") * factor + (zero + tirx.const(0.5, "float32"))
    return tirx.min(tirx.max(shifted, low), high).astype("uint8")


def row_maxima(x: Any) -> Any:
    """The largest magnitude in each row. It goes by their bits, among which a NaN is the largest."""
    k, mask = te.reduce_axis((0, x.shape[-1]), "k"), tirx.const(0x7FFFFFFF, "int32")

    def largest(*at: Any) -> Any:
        return te.max(tirx.reinterpret("int32", x(*at[:-1], k).astype("float32")) & mask, k)

    bits = te.compute([*x.shape[:-1], 1], largest, "largest_bits")
    return te.compute(bits.shape, lambda *at: tirx.reinterpret("float32", bits(*at)), "row_maxima")


def row_factor(largest: Any) -> Any:
    """Inside a kernel: what takes a row with that largest magnitude to 127."""
    return tirx.const(127, "float32") / tirx.max(largest, tirx.const(_TINY, "float32"))


def nearest_bfloat16(x: Any) -> Any:
    """Inside a kernel: the bits of a float32 that is rounded so, half to even. A NaN stays one."""
    bits, unsigned = tirx.reinterpret("uint32", x), functools.partial(tirx.const, dtype="uint32")
    rounded = bits + unsigned(0x7FFF) + (bits >> unsigned(16) & unsigned(1))
    return tirx.Select(tirx.isnan(x), unsigned(0x7FC00000), rounded & unsigned(0xFFFF0000))


def _by_span(x: Any, step: Any) -> Any:
    return te.compute(x.shape, lambda *at: nearest_byte(x(*at), step(0), step(1)), "quantize")


def _by_rows(x: Any, maxima: Any) -> Any:
    def element(*at: Any) -> Any:
        return nearest_byte(x(*at), row_factor(maxima(*at[:-1], 0)), tirx.const(128, "float32"))

    return te.compute(x.shape, element, "quantize_rows")


def _to_bfloat16(x: Any) -> Any:
    def element(*at: Any) -> Any:
        bits = nearest_bfloat16(x(*at).astype("float32")) >> tirx.const(16, "uint32")
        return tirx.reinterpret("bfloat16", bits.astype("uint16"))

    return te.compute(x.shape, element, ROUNDING_KERNEL)


class LayerConverter:
    """Gives what stands for a layer's call. Layers that read one tensor share its narrow form."""

    def __init__(self, weight_of: Callable[[WeightLayer], NarrowWeight]) -> None:
        self._weight_of, self._made = weight_of, dict[tuple[Any, ...], Any]()

    def __call__(self, layer: WeightLayer, span: Span | None, call: Any, builder: Any) -> Any:
        weight = self._once(lambda: self._weight_of(layer), key_of(layer.weight), layer.axes)
        values = weight.values
        if layer.transposed:
            values = builder.emit(relax.op.permute_dims(values))
        if layer.is_lookup:
            result = _looked_up(builder, call, values, weight.scales)
        elif weight.scales is None:
            round_it = functools.partial(_rounded_input, builder, call.args[0])
            x = self._once(round_it, layer.block, key_of(call.args[0]))
            result = narrow_product(call, x, values, "float32")
        else:
            result = self._on_bytes(builder, layer, span, call, weight._replace(values=values))
        dtype = dtype_of(layer.call)
        return result if dtype == "float32" else builder.emit(result).astype(dtype)

    def _on_bytes(
        self, builder: Any, layer: WeightLayer, span: Span | None, call: Any, weight: NarrowWeight
    ) -> Any:
        scale, zero = input_step(span) if span else (1 / 127, 128)

        def quantised() -> tuple[Any, Any]:
            if span:
                step = constant_of(np.array([1 / scale, zero], "float32"))
                return builder.emit_te(_by_span, x, step, primfunc_name_hint="quantize"), None
            maxima = builder.emit_te(row_maxima, x, primfunc_name_hint="row_maxima")
            return builder.emit_te(_by_rows, x, maxima, primfunc_name_hint="quantize_rows"), maxima

        x, shape = call.args[0], channel_shape(call)
        left, maxima = self._once(quantised, layer.block, key_of(x), span)
        # The zero point goes into each padding, and its share of each sum comes off again.
        point = constant_of(np.array(zero, "int32")) if zero else None
        totals = constant_of(value_of(weight.totals).reshape(shape))
        sums = centred_sums(builder, call, left, point, weight.values, totals)
        scales = constant_of((value_of(weight.scales) * np.float32(scale)).reshape(shape))
        result = builder.emit(sums.astype("float32")) * scales
        return result if maxima is None else builder.emit(result) * maxima

    def _once(self, make: Callable[[], Any], *key: Any) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]


def _rounded_input(builder: Any, x: Any) -> Any:
    """It is fused with nothing, as its formula would repeat that of the kernel before it."""
    apart = {"op_pattern": OPAQUE}
    return builder.emit_te(_to_bfloat16, x, primfunc_name_hint=ROUNDING_KERNEL, primfunc_attrs=apart)


def _looked_up(builder: Any, call: Any, table: Any, scales: Any) -> Any:
    """An index out of range still gives what the call says, by its scale."""
    indices = call.args[1]
    if scales is None:
        return builder.emit(relax.Call(call.op, [table, indices], call.attrs)).astype("float32")
    mode = "clip" if call.attrs.mode == "nan" else call.attrs.mode
    rows = builder.emit(builder.emit(relax.op.take(table, indices, 0, mode)).astype("float32"))
    column = constant_of(value_of(scales).reshape(-1, 1))
    return rows * builder.emit(relax.Call(call.op, [column, indices], call.attrs))


class Conversion(NamedTuple):
    """A rewrite that lowers the precision of some layers."""

    precision: str
    entry: str
    layers: Mapping[int, Span | None]
    """By their place in `weight_layers`. Those that are calibrated have a span."""

    def __call__(self, mod: Any) -> Any:
        found = weight_layers(entry_function(mod, self.entry))
        convert = LayerConverter(lambda layer: narrow_weight(layer, self.precision))
        chosen = {
            key_of(found[at].call): functools.partial(convert, found[at], span)
            for at, span in self.layers.items()
        }
        return without_dead_code(replace_chosen(mod, "LowerPrecision", chosen))


def entry_function(mod: Any, entry: str) -> Any:
    return next(f for f in relax_functions(mod).values() if f.attrs.get("global_symbol") == entry)
