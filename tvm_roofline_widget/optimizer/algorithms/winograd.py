"""3 by 3 convolutions by Winograd's minimal filtering: F(4x4, 3x3) needs a quarter of the products.

Each tile of the input is transformed, multiplied by the transformed weights at each of its points,
and transformed back. A block of tiles goes through all three while it is in the cache, and the
padding is applied as the input is read.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tvm import tirx

from ...core.work import bits_of, is_float
from ...models.builder.sizes import Size, all_hold, as_expr, is_symbolic, product, simplified
from ...tvm_glue.formulas import buffer_of, is_load, is_number, is_same
from ...tvm_glue.tir_writer import TirWriter, load
from ..rewrites.packing import Packing
from ..rewrites.winograd_matrices import winograd_matrices
from .dataflow import Dataflow, Indices, SumOfProducts, dtype_of, require, unwidened
from .loops import LINE, Partition, ceil_div, divides, each_vector, unravel, vectors
from .microkernel import RegisterTile, multiply, prefetcher, register_tiles
from .product import panel_columns, weight_axis
from .variant import AlgorithmVariant, Setting, pack_parameter

_LEAST_CHANNELS = 16
_LEAST_TILES = 12
"""Each transformed weight is used once for each tile. With fewer, reading it takes longer."""
_TILES_A_BLOCK = 24
_OPEN_SIDE = 56


def variants(flow: Dataflow, setting: Setting) -> Iterator[AlgorithmVariant]:
    total = convolution(flow, setting, "float32")
    require(is_load(total.left) and is_load(total.right))
    for side, tiles in tile_sides(total):
        tile = register_tiles(setting.cpu, "float32", tiles, total.shape[3])[0]
        origin = f"Winograd F({side}x{side}, 3x3), {tile}"
        yield AlgorithmVariant(origin, functools.partial(_write, setting, side, tile))


def tile_sides(total: SumOfProducts) -> list[tuple[int, Size]]:
    """Each side that suits a convolution, with the number of its tiles. The least work first."""
    (images, height, width, _), found = total.shape, []
    for side in (4, 2):
        tiles = images * ceil_div(height, side) * ceil_div(width, side)
        # An open batch may be one image.
        sides = (_OPEN_SIDE if is_symbolic(size) else size for size in (height, width))
        least = math.prod(ceil_div(size, side) for size in sides)
        if (least if is_symbolic(tiles) else tiles) >= _LEAST_TILES:
            found.append(((side + 2) ** 2 * least, side, tiles))
    return [(side, tiles) for _, side, tiles in sorted(found)]


def convolution(flow: Dataflow, setting: Setting, dtype: str) -> SumOfProducts:
    """The kernel's sum, if it is `image[n, y + i, x + j, c] * weight[i, j, c, f]` in that type."""
    require(len(flow.reductions) == 1)
    total = SumOfProducts.of(formula := flow.reductions[0])
    require(len(formula.axes) == 4 and len(formula.reduced) == 3)
    left, right = unwidened(total.left), unwidened(total.right)
    require(dtype_of(formula.buffer) == dtype and is_load(left) and is_load(right))
    (n, y, x, f), (i, j, c) = formula.axes, formula.reduced
    image = [0 if is_number(total.shape[0], 1) else n, y + i, x + j, c]
    read = [*left.indices, *right.indices]
    read[0] = 0 if is_number(buffer_of(left).shape[0], 1) else read[0]
    require(len(read) == 8 and weight_axis(flow, total, setting))
    wanted = [*image, i, j, c, f]
    require(all(is_number(simplified(a - b), 0) for a, b in zip(read, wanted, strict=True)))
    weight = buffer_of(right).shape
    require(
        all(map(is_same, weight, [*total.depths, total.shape[3]])) and total.depths[:2] == [3, 3]
    )
    require(min(total.depths[2], total.shape[3]) >= _LEAST_CHANNELS)
    return total


def _write(setting: Setting, side: int, tile: RegisterTile, flow: Dataflow) -> Sequence[Packing]:
    total = convolution(flow, setting, "float32")
    position = flow.position(buffer_of(total.right))
    assert position is not None
    packing = Packing(position, 3, tile.width, side)
    Winograd(flow, total, side, tile, pack_parameter(flow, packing)).write(setting.cpu.threads)
    return [packing]


class Winograd:
    point_dtype = sum_dtype = "float32"
    """Of the transformed inputs, and of all that follows the products."""

    def __init__(
        self, flow: Dataflow, total: SumOfProducts, side: int, tile: RegisterTile, weights: Any
    ) -> None:
        self._flow, self._code, self._total, self._weights = flow, flow.code, total, weights
        self._side, self._span, self._tile = side, side + 2, tile
        self._from_input: Any
        self._to_output: Any
        self._from_input, _, self._to_output = winograd_matrices(side)
        self._input_lanes = 32 * tile.lanes // bits_of(self.point_dtype)
        images, self._height, self._width, self._filters = total.shape
        self._grid = [images, ceil_div(self._height, side), ceil_div(self._width, side)]
        self._channels = total.depths[2]
        self._tiles = Partition(flow.code, product(self._grid), tile.height, even=False)
        self._groups = max(_TILES_A_BLOCK // tile.height, 1)
        """Register tiles in a block."""

    def write(self, threads: int) -> None:
        """Threads share the blocks if there are many. Else they share the work within each."""
        code, count = self._code, self._tiles.count
        fewest = self._groups * max(2 * threads, 4)
        with self._flow.finishing(self._total.formula, self._tile.lanes):
            for shared, suits in ((False, count >= fewest), (True, count < fewest)):
                with code.when(suits):
                    self._blocks(threads, shared)

    def open_panel(self, panel: Size) -> Callable[..., Any]:
        """Gives a function that multiplies some rows of one point by the panel's weights there.

        It takes the point, the place of each row's channels, the number of rows, and then how
        many groups of rows there are, and which one this is.
        """
        code, tile, depths = self._code, self._tile, [self._channels]

        def sums(i: Size, j: Size, point: Callable[..., Any], rows: Size, *group: Size) -> Any:
            def term(row: Size, column: Size, steps: Indices) -> Any:
                return load(*point(row, *steps)) * load(
                    self._weights, [panel, i, j, *steps, column]
                )

            ahead = prefetcher(code, self._weights, [panel, i, j + 1], depths, *group)
            return multiply(code, tile, rows, self._tiles.sizes, depths, "float32", term, ahead)

        return sums

    def result(self, value: Any) -> Any:
        """The convolution's sum, from what the last transform gives."""
        return value

    def _blocks(self, threads: int, shared: bool) -> None:
        code, groups = self._code, self._groups + self._groups // 2 * shared
        blocks = Partition(code, self._tiles.count, groups, 1 if shared else max(threads, 2))
        with code.loop("block", blocks.count, "serial" if shared else "parallel") as block:
            first = code.let("first", blocks.start(block))
            size = code.let("groups", blocks.size(block))
            self._block(first, size, max(blocks.sizes), "parallel" if shared else "serial")

    def _block(self, first: Size, groups: Size, most: int, kind: str) -> None:
        code, tiles, tile, span = self._code, self._tiles, self._tile, self._span
        start = code.let("start", tiles.start(first))
        count, room = code.let("count", tiles.size(first, groups)), most * tile.height
        pitch = ceil_div(self._channels, self._input_lanes) * self._input_lanes
        line = LINE * self._input_lanes // tile.lanes
        points = code.scratch("points", [span, span, room * pitch + line], self.point_dtype)
        with code.loop("tile", count, kind) as at:
            self._transform_input(start + at, lambda i, j, c: (points, [i, j, at * pitch + c]))
        with code.loop("panel", ceil_div(self._filters, tile.width), kind) as panel:
            sums = code.scratch("products", [room, span, span, tile.width], self.sum_dtype)
            multiplied = self.open_panel(panel)
            with (
                code.loop("i", span) as i,
                code.loop("j", span) as j,
                code.loop("group", groups) as group,
            ):
                row = code.let("row", tiles.start(first + group) - start)
                height = code.let("height", tiles.size(first + group))

                def point(at: Size, channel: Size) -> tuple[Any, Indices]:
                    return points, [i, j, (row + at) * pitch + channel]

                found = multiplied(i, j, point, height, groups, group)
                with code.loop("row", height) as at:
                    for column in vectors(code, tile.width, tile.lanes):
                        code.store(
                            sums,
                            [row + at, i, j, column],
                            load(found, [at, column]).astype(self.sum_dtype),
                        )
            with code.loop("tile", count) as at:
                self._transform_output(start + at, panel, lambda *ij: load(sums, [at, *ij]))

    def _corner(self, number: Size) -> tuple[Size, Size, Size]:
        image, down, across = unravel(number, self._grid)
        let = self._code.let
        return let("image", image), let("top", down * self._side), let("left", across * self._side)

    def _transform_input(self, number: Size, place: Callable[..., tuple[Any, Indices]]) -> None:
        code, span, lanes = self._code, self._span, self._input_lanes
        image, top, left = self._corner(number)
        half = code.registers("transform", [span, span, lanes], self.point_dtype)

        def pixel(y: Size, x: Size, channel: Size) -> Any:
            source = buffer_of(unwidened(self._total.left))
            value = self._flow.element(source, [image, y, x, channel]).astype(self.point_dtype)
            sizes = zip((y, x), (self._height, self._width), strict=True)
            inside = all_hold(*(at < n + 2 for at, n in sizes if not divides(self._side, n)))
            if inside is True:
                return value
            return tirx.if_then_else(as_expr(inside), value, tirx.const(0, self.point_dtype))

        for lane, channel in each_vector(code, self._channels, lanes):
            with code.loop("i", span) as i, lane() as at:
                row = [
                    code.hold("transform", pixel(top + i, left + j, channel(at)))
                    for j in range(span)
                ]
                for j, value in enumerate(_transformed(code, self._from_input, row)):
                    code.store(half, [i, j, at], value)
            with code.loop("j", span) as j, lane() as at:
                column = [code.hold("transform", load(half, [i, j, at])) for i in range(span)]
                for i, value in enumerate(_transformed(code, self._from_input, column)):
                    code.store(*place(i, j, channel(at)), value)

    def _transform_output(self, number: Size, panel: Size, point: Callable[..., Any]) -> None:
        code, side, span, tile = self._code, self._side, self._span, self._tile
        image, top, left = self._corner(number)
        half = code.registers("transform", [side, span, tile.width], self.sum_dtype)
        result = code.registers("transform", [side, tile.width], self.sum_dtype)
        with code.loop("j", span) as j:
            for f in vectors(code, tile.width, tile.lanes):
                column = [code.hold("transform", point(i, j, f)) for i in range(span)]
                for i, value in enumerate(_transformed(code, self._to_output, column)):
                    code.store(half, [i, j, f], value)
        with (
            code.loop("y", side) as y,
            code.when(divides(side, self._height) or top + y < self._height),
        ):
            for f in vectors(code, tile.width, tile.lanes):
                row = [code.hold("transform", load(half, [y, j, f])) for j in range(span)]
                for j, value in enumerate(_transformed(code, self._to_output, row)):
                    code.store(result, [j, f], value)
            with (
                code.loop("x", side) as x,
                code.when(divides(side, self._width) or left + x < self._width),
            ):
                for f in panel_columns(self._flow, tile, panel, self._filters):
                    index = [image, top + y, left + x, panel * tile.width + f]
                    self._flow.finish(self._total.formula, index, self.result(load(result, [x, f])))


def combination(factors: Sequence[float], values: Sequence[Any]) -> Any:
    """The sum of each value times its factor. An unsigned type takes those modulo its size."""
    dtype = str(values[0].ty.dtype)

    def factor(by: float) -> Any:
        whole = int(by) % (1 << bits_of(dtype)) if dtype.startswith("u") else int(by)
        return tirx.const(float(by) if is_float(dtype) else whole, dtype)

    # A term with a factor of 1 comes first, so that all others are multiply-adds.
    terms = sorted((t for t in zip(factors, values, strict=True) if t[0]), key=lambda t: t[0] != 1)
    return functools.reduce(tirx.Add, (x if by == 1 else x * factor(by) for by, x in terms))


def _transformed(code: TirWriter, matrix: Any, values: Sequence[Any]) -> list[Any]:
    """`matrix @ values`. The points come in opposite pairs, so sums and differences are shared."""
    if len(matrix) == len(values):  # A row for each point: a pair's share their even and odd parts.
        found = [combination(matrix[0], values)]
        for row in matrix[1:-1:2]:
            even, odd = (
                code.hold("transform", combination(row[n::2], values[n::2])) for n in (0, 1)
            )
            found += [even + odd, even - odd]
        return [*found, combination(matrix[-1], values)]
    pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
    parts = [
        [code.hold("transform", a + b) for a, b in pairs],
        [code.hold("transform", a - b) for a, b in pairs],
    ]
    return [
        combination([row[0], *row[1:-1:2], row[-1]], [values[0], *parts[power % 2], values[-1]])
        for power, row in enumerate(matrix)
    ]
