"""Winograd's minimal filtering for bytes, in whole numbers, so that it changes no bit.

The transformed inputs and weights fit in 16 bits. The sums may wrap around in 32: all steps hold
modulo 2**32, so only the result must fit. The weights stay bytes, and are transformed in each run.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm import tirx

from ...measure.machine.instructions import dot_instructions
from ...models.builder.sizes import Size, is_symbolic
from ...tvm_glue.formulas import buffer_of
from ...tvm_glue.tir_writer import load, load_words
from ..rewrites.packing import MOST_FILTER_CHANNELS, Packing
from .dataflow import Dataflow, Indices, SumOfProducts, dtype_of, require, unwidened
from .loops import vectors
from .microkernel import RegisterTile, multiply, register_tiles
from .variant import AlgorithmVariant, Setting, pack_parameter
from .winograd import Winograd, combination, convolution, tile_sides


class _Transforms(NamedTuple):
    from_input: Sequence[Sequence[int]]
    from_weights: Sequence[Sequence[int]]
    to_output: Sequence[Sequence[int]]
    odd: int
    shift: int
    """A result comes out `odd << shift` times too large."""


_TRANSFORMS = {
    2: _Transforms(
        [(1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, -1, 0, 1)],
        [(1, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 1)],
        [(2, 1, 1, 0), (0, 1, -1, 2)],
        1,
        2,
    ),
    4: _Transforms(
        [
            *((4, 0, -5, 0, 1, 0), (0, -4, -4, 1, 1, 0), (0, 4, -4, -1, 1, 0)),
            *((0, -2, -1, 2, 1, 0), (0, 2, -1, -2, 1, 0), (0, 4, 0, -5, 0, 1)),
        ],
        [(1, 0, 0), (1, 1, 1), (1, -1, 1), (1, 2, 4), (1, -2, 4), (0, 0, 1)],
        [(6, -4, -4, 1, 1, 0), (0, -4, 4, 2, -2, 0), (0, -4, -4, 4, 4, 0), (0, -4, 4, 8, -8, 24)],
        9,
        6,
    ),
}
"""By the side of a tile of outputs. The points are 0, 1, -1, then 2, -2, and infinity."""
_LEAST_CHANNELS = 32
_LEAST_OUTPUTS = 100
"""Of a filter. With fewer, transforming the weights costs more than it saves."""
_LARGEST_PRODUCT = 255 * 128


def variants(flow: Dataflow, setting: Setting) -> Iterator[AlgorithmVariant]:
    total, dots = convolution(flow, setting, "int32"), dot_instructions(setting.cpu.features)
    image, weight = (buffer_of(unwidened(each)) for each in (total.left, total.right))
    require(dtype_of(image) in ("int8", "uint8") and dtype_of(weight) == "int8")
    # An instruction that takes bytes in one step is twice as fast as any on 16 bits.
    require("int16" in dots and ("int8" not in dots or dots["int8"].saturates))
    channels, position = total.depths[2], flow.position(weight)
    require(channels >= _LEAST_CHANNELS and channels % 2 == 0 and position is not None)
    small = (position, 3) in setting.small_sums
    for side, tiles in tile_sides(total):
        room = (1 << 31 - _TRANSFORMS[side].shift) // (9 * _LARGEST_PRODUCT)
        fits = channels <= room or (small and channels <= MOST_FILTER_CHANNELS)
        if fits and (is_symbolic(tiles) or tiles * side**2 >= _LEAST_OUTPUTS):
            tile = register_tiles(setting.cpu, dots["int16"], tiles, total.shape[3])[0]
            packing = Packing(position or 0, 3, tile.width, 0, 2, channels > room)
            write = functools.partial(_write, setting, side, tile, packing)
            yield AlgorithmVariant(f"integer Winograd F({side}x{side}, 3x3), {tile}", write)


def _write(
    setting: Setting, side: int, tile: RegisterTile, packing: Packing, flow: Dataflow
) -> Sequence[Packing]:
    total = convolution(flow, setting, "int32")
    _IntegerWinograd(flow, total, side, tile, pack_parameter(flow, packing)).write(
        setting.cpu.threads
    )
    return [packing]


class _IntegerWinograd(Winograd):
    point_dtype, sum_dtype = "int16", "uint32"

    def __init__(
        self, flow: Dataflow, total: SumOfProducts, side: int, tile: RegisterTile, weights: Any
    ) -> None:
        super().__init__(flow, total, side, tile, weights)
        self._transforms = _TRANSFORMS[side]
        self._from_input, self._to_output = self._transforms.from_input, self._transforms.to_output

    def open_panel(self, panel: Size) -> Callable[..., Any]:
        code, tile, span, matrix = self._code, self._tile, self._span, self._transforms.from_weights
        depths, width = [self._channels // 2], 2 * tile.width
        # They are written in order. One more line spreads each point over the sets of the cache.
        weights = code.scratch("weights", [depths[0], span * span + 1, width], "int16")

        def transformed(values: Sequence[Any]) -> list[Any]:
            return [code.hold("transform", combination(row, values)) for row in matrix]

        with code.loop("pair", depths[0]) as pair:
            for i, j in np.ndindex(3, 3):
                code.prefetch(self._weights, [panel + 1, i, j, pair, 0])
            for at in vectors(code, width, 2 * tile.lanes):
                taps = [
                    [load(self._weights, [panel, i, j, pair, at]).astype("int16") for j in range(3)]
                    for i in range(3)
                ]
                rows = [transformed([code.hold("transform", x) for x in row]) for row in taps]
                for j, column in enumerate(zip(*rows, strict=True)):
                    for i, value in enumerate(transformed(column)):
                        code.store(weights, [pair, j * span + i, at], value)

        def sums(i: Size, j: Size, point: Callable[..., Any], rows: Any, *_: Size) -> Any:
            def operands(row: Size, column: Size, steps: Indices) -> tuple[Any, Any]:
                words = load_words(weights, [steps[0], j * span + i, 2 * column], tile.lanes)
                return load_words(*point(row, 2 * steps[0])), words

            return multiply(code, tile, rows, self._tiles.sizes, depths, "int32", operands)

        return sums

    def result(self, value: Any) -> Any:
        inverse = tirx.const(pow(self._transforms.odd, -1, 1 << 32), "uint32")
        return (value * inverse).astype("int32") >> self._transforms.shift
