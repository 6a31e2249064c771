"""Attention in one pass: a few queries at a time go through both products and the softmax.

Their scores stay in the cache, and the matrix of all scores is never stored. What lies between the
products is the model's own formulas, so any mask, scale, cap or guard against NaN is kept.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...models.builder.sizes import Size, product
from ...tvm_glue.formulas import buffer_of, is_load, is_same
from ...tvm_glue.tir_writer import load
from ..rewrites.packing import Packing
from .dataflow import Dataflow, Indices, SumOfProducts, dtype_of, require, uses
from .loops import LINE, Partition, ceil_div, tasks, unravel, vectors
from .microkernel import RegisterTile, multiply, register_tiles
from .product import copy_panel, panel_columns
from .row_formulas import RowFormulas
from .variant import AlgorithmVariant, Setting

_TILES_A_BLOCK = 4


def variants(flow: Dataflow, setting: Setting) -> Iterator[AlgorithmVariant]:
    scores, mix, _ = _parts(flow)
    queries, dtype = scores.shape[-2], dtype_of(scores.formula.buffer)
    tiles = register_tiles(setting.cpu, dtype, queries, mix.shape[-1])
    yield AlgorithmVariant(f"attention, {tiles[0]}", functools.partial(_write, tiles[0]))


def _parts(flow: Dataflow) -> tuple[SumOfProducts, SumOfProducts, RowFormulas]:
    """The two products, and what lies between them."""
    require(len(flow.reductions) > 2)
    scores, mix = SumOfProducts.of(flow.reductions[0]), SumOfProducts.of(flow.reductions[-1])
    require(dtype_of(scores.formula.buffer) == dtype_of(mix.formula.buffer))
    for each in (scores, mix):
        require(len(each.shape) > 1 and len(each.depths) == 1)
        require(not uses(each.right, each.formula.axes[-2]))
    require(is_same(product(scores.shape[:-2]), product(mix.shape[:-2])))
    require(is_same(scores.shape[-2], mix.shape[-2]) and is_same(scores.shape[-1], mix.depths[0]))
    later = [mix.formula, *flow.after(mix.formula.buffer)]
    between = [each for each in flow.after(scores.formula.buffer) if each not in later]
    require(all(flow.position(each.buffer) is None for each in (scores.formula, *between)))
    rows = RowFormulas(flow, between, scores.formula.buffer)
    require(is_load(mix.left) and rows.has_rows(buffer_of(mix.left)))
    rows.require_in_place(mix.formula, mix.left, without_last=True)
    return scores, mix, rows


def _write(tile: RegisterTile, flow: Dataflow) -> Sequence[Packing]:
    scores, mix, between = _parts(flow)
    code, dtype = flow.code, dtype_of(scores.formula.buffer)
    *outer, queries, keys = scores.shape
    heads, (size,) = product(outer), scores.depths
    operations = product([*scores.shape, size])

    def index(total: SumOfProducts, head: Size, row: Size, column: Size) -> list[Size]:
        return [*unravel(head, total.shape[:-2]), row, column]

    def in_panels(name: str, total: SumOfProducts) -> Any:
        """The right operand of each head, as its panels."""
        shape = [heads, ceil_div(total.shape[-1], tile.width), *total.depths, tile.width]
        return code.scratch(name, shape, dtype)

    operands = [(scores, in_panels("keys", scores)), (mix, in_panels("values", mix))]
    with tasks(code, [heads], operations) as (head,):
        for total, panels in operands:
            with code.loop("panel", panels.shape[1]) as panel:
                by_column = functools.partial(index, total, head, 0)
                copy_panel(flow, total, tile, panel, by_column, panels, [head, panel])

    tiles = Partition(code, queries, tile.height, even=False)
    blocks = Partition(code, tiles.count, _TILES_A_BLOCK)
    with tasks(code, [heads, blocks.count], operations) as (head, block):
        head, first = code.let("head", head), code.let("first", blocks.start(block))
        groups, start = (
            code.let("groups", blocks.size(block)),
            code.let("start", tiles.start(first)),
        )
        count, room = code.let("count", tiles.size(first, groups)), max(blocks.sizes)
        pitch = ceil_div(keys, 2 * tile.width) * 2 * tile.width + LINE
        asked = code.scratch("queries", [room * tile.height, size], dtype)
        rows = code.scratch("scores", [room * tile.height, pitch], dtype)
        totals = code.scratch("totals", [room * tile.height], dtype)

        def product_rows(left: Any, at: int) -> Iterator[tuple[Size, Size, Callable[[Size], Any]]]:
            """Multiply the block's rows by an operand. Gives each panel, row, and its sums."""
            total, panels = operands[at]
            with code.loop("panel", panels.shape[1]) as panel, code.loop("group", groups) as group:
                top = code.let("top", tiles.start(first + group) - start)
                height = code.let("height", tiles.size(first + group))

                def term(row: Size, column: Size, steps: Indices) -> Any:
                    right = load(panels, [head, panel, *steps, column])
                    return load(left, [top + row, *steps]) * right

                sums = multiply(code, tile, height, tiles.sizes, total.depths, dtype, term)
                with code.loop("row", height) as row:
                    yield panel, top + row, lambda column: load(sums, [row, column])

        with code.loop("row", count) as row:
            for step in vectors(code, size, tile.lanes):
                query = index(scores, head, start + row, 0)
                code.store(
                    asked, [row, step], flow.value(scores.formula, query, [step], part=scores.left)
                )
        for panel, row, sums in product_rows(asked, 0):
            for column in vectors(code, tile.width, tile.lanes):
                code.store(rows, [row, panel * tile.width + column], sums(column))
        with code.loop("row", count) as row:
            query = [code.let("at", each) for each in index(scores, head, start + row, 0)[:-1]]
            total = between.write(query, rows, row, buffer_of(mix.left), 2 * tile.lanes)
            if total is not None:
                code.store(totals, [row], total)
        for panel, row, sums in product_rows(rows, 1):
            for column in panel_columns(flow, tile, panel, mix.shape[-1]):
                at = index(mix, head, start + row, panel * tile.width + column)
                mixed = sums(column) if total is None else sums(column) / load(totals, [row])
                flow.finish(mix.formula, at, mixed)
    return []
