"""Matmuls and convolutions: a tile of sums stays in registers for the whole reduction.

Its columns are the lanes of vectors. Its rows are outputs that multiply the same vectors, so each
load feeds several multiply-adds.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from ...core.findings import Suggestion
from ...core.work import bits_of
from .scheduler import Problem, StagePlan, vector_widths
from .stages import Axis, Read, Stage
from .tiling import Tile, apply_tile, covered_by_tile, is_packable

_FMA_CHAINS = 8
"""Two multiply-adds start in a cycle, and each takes four."""
_L2_BYTES_A_CYCLE = 32
_WORTH_COPYING_USES = 4
_TALLEST = 14
"""Rows. A taller tile gains nothing, and can take TVM ten seconds to compile."""


def plans(stage: Stage, problem: Problem) -> Iterator[StagePlan]:
    lanes = problem.cpu.lanes(stage.dtype)
    if len(stage.reads) != 2 or len(stage.writes) != 1 or stage.conditions:
        return
    tiles = [
        tile
        for columns in stage.spatial
        for operand, other in itertools.permutations(stage.reads)
        if _shares(operand, other, columns)
        for tile in _tiles(stage, problem, lanes, columns, operand)
    ]
    tiles.sort(key=lambda tile: _cycles(stage, lanes, tile))
    for tile in _varied(tiles):
        step = _step(tile)
        apply = functools.partial(apply_tile, stage, problem, tile)
        yield StagePlan(Suggestion("register_tile", step), covered_by_tile(stage, problem), apply)


def _shares(operand: Read, other: Read, columns: Axis) -> bool:
    """One operand gives vectors along `columns`, and the other a scalar for all their lanes."""
    loadable = operand.is_contiguous(columns) or operand.dimension_of(columns) is not None
    return loadable and other.repeats(columns)


def _tiles(
    stage: Stage, problem: Problem, lanes: int, columns: Axis, operand: Read
) -> Iterator[Tile]:
    cpu = problem.cpu
    sharing = [axis for axis in stage.spatial if not operand.uses(axis)]
    uses = math.prod(axis.extent for axis in sharing)
    rows = max(reversed(sharing), key=lambda axis: min(axis.extent, lanes), default=None)
    packed = is_packable(stage, problem, operand, columns)
    contiguous = operand.is_contiguous(columns)
    if not packed and uses < (2 if contiguous else _WORTH_COPYING_USES):
        return  # Each element is used once: it is a matrix-vector product.
    widths, group = vector_widths(stage, columns, 8 * lanes), stage.period(columns)
    if contiguous and columns.static and columns.peelable and columns is stage.spatial[-1]:
        # With more than one whole tile in a group, TVM does not see that their lanes share it.
        whole = 1 << group.bit_length() >> 1
        widths += [whole] if widths[0] < whole <= min(group - 1, 8 * lanes) else []
    footprint, movable = stage.footprint(operand), operand.dimension_of(columns) is not None
    for width in widths:
        vectors = math.ceil(width / lanes)
        for height in range(1, min(rows.extent if rows else 1, _TALLEST) + 1):
            if (height + 1) * vectors + 1 > cpu.registers:
                break
            if rows and not (rows.peelable or rows.divides_by(height)):
                continue
            if group % width:
                yield Tile(columns, width, rows, height, operand, group=group)
                continue
            tile = Tile(columns, width, rows, height, operand, packed)
            panel = footprint * width // columns.extent
            far = columns.extent > 2 * width and panel > cpu.cache_bytes // 64
            pays = not contiguous or (far and uses >= 8 * height)
            copied, fits = pays and movable and not packed, footprint <= cpu.cache_bytes // 2
            yield replace(tile, copied=copied, columns_outside=copied or not fits)


def _cycles(stage: Stage, lanes: int, tile: Tile) -> float:
    """A rough model of a core with two load ports and two multiply-add units."""
    sizes = []
    for axis, size in ((tile.rows, tile.height), (tile.run, tile.width)):
        whole, rest = divmod(axis.extent if axis else 1, size)
        sizes.append([(size, whole), (rest, 1)] if rest else [(size, whole)])
    total, area = 0.0, 0
    for (height, down), (width, across) in itertools.product(*sizes):
        vectors = math.ceil(width / lanes)
        partial = (height, width) != (tile.height, tile.width)
        if width.bit_count() > 1 or (partial and not tile.columns.static):
            vectors = width  # TVM loads such lanes one by one.
        loads = height + vectors + (width % lanes > 0)
        streamed = width * bits_of(tile.operand.buffer.dtype) / 8 / _L2_BYTES_A_CYCLE
        step = max(height * vectors / 2, _FMA_CHAINS / 2, loads / 2, streamed) + loads / 8
        total, area = total + down * across * step, area + down * across * height * width
    total *= stage.size / area * (1 + 0.03 * (len(sizes[0]) + len(sizes[1])))
    if tile.columns is not stage.spatial[-1]:
        total += 2 * math.prod(axis.extent for axis in stage.spatial)
    if tile.copied:
        contiguous = tile.operand.is_contiguous(tile.columns)
        total += stage.footprint(tile.operand) / (16 if contiguous else 2)
    return total


def _varied(ranked: list[Tile]) -> Iterator[Tile]:
    """The likeliest tile, and a few that differ from it in what the model knows least of."""
    if not ranked:
        return
    yield (best := ranked[0])
    widths = {(best.columns, best.width)}
    for tile in ranked:
        if (tile.columns, tile.width) not in widths and len(widths) < 3:
            widths.add((tile.columns, tile.width))
            yield tile
    if not best.copied:
        if best.rows and best.width < best.columns.extent:
            yield replace(best, columns_outside=not best.columns_outside)
    elif best.operand.is_contiguous(best.columns):
        yield replace(best, copied=False)


def _step(tile: Tile) -> str:
    step = (
        f"`sch.split` off a tile of {tile.height} by {tile.width} outputs, `sch.reorder` it inside "
        "the reduction, `sch.unroll` and `sch.vectorize` it"
    )
    if tile.copied:
        return (
            f"{step}, and copy its panel of `{tile.operand.buffer.tag.name}` with `sch.cache_read`"
        )
    return f"{step}, then `sch.decompose_reduction`"
