"""A row's layers, of which there may be dozens, as a few words."""

import re
from collections import defaultdict
from collections.abc import Sequence

from ..core.layers import enclosing_layers
from ..core.rows import Row
from ..core.words import printable, shorten

_NUMBER = re.compile(r"(0|[1-9][0-9]{0,8})")
_MAX_RANGES = 3
_LABEL_WIDTH = 34


def layers_of(row: Row) -> list[str]:
    """Heaviest first."""
    if not row.detail.parts:
        return row.layer.split(", ") if row.layer else []
    weights: dict[str, float] = defaultdict(float)
    for part in row.parts:
        if part.layer:
            weights[part.layer] += part.calls if part.time_us is None else part.time_us
    return sorted(weights, key=lambda layer: -weights[layer])


def in_brief(layers: Sequence[str], width: int) -> str:
    """The first layer, with those that differ from it in one number: `h.{0-11}.mlp +24 more`."""
    if not layers:
        return ""
    name, covered = _with_its_repeats(layers)
    more = f" +{len(layers) - covered:,} more" if len(layers) > covered else ""
    return _cut(printable(name), max(width - len(more), 12)) + more


def dot_labels(rows: Sequence[Row]) -> list[str | None]:
    """For each row, its layers; with its name too if an earlier row has the same."""
    labels: list[str | None] = []
    taken = set()
    for row in rows:
        label = in_brief(layers_of(row), _LABEL_WIDTH)
        labels.append(f"{label}: {shorten(row.name, 16)}" if label in taken else label or None)
        taken |= {label} - {""}
    return labels


def _with_its_repeats(layers: Sequence[str]) -> tuple[str, int]:
    first = _NUMBER.split(layers[0])
    repeats: dict[int, list[int]] = defaultdict(list)
    for pieces in map(_NUMBER.split, layers[1:]):
        if pieces[::2] == first[::2]:
            differing = [i for i, piece in enumerate(pieces) if piece != first[i]]
            if len(differing) == 1:
                repeats[differing[0]].append(int(pieces[differing[0]]))
    for place, numbers in sorted(repeats.items(), key=lambda item: -len(item[1])):
        ranges = _ranges([int(first[place]), *numbers])
        if len(ranges) <= _MAX_RANGES:
            first[place] = f"{{{','.join(ranges)}}}"
            return "".join(first), 1 + len(numbers)
    return layers[0], 1


def _ranges(numbers: list[int]) -> list[str]:
    held = set(numbers)
    starts, ends = (sorted(n for n in held if n + step not in held) for step in (-1, 1))
    return [str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True)]


def _cut(name: str, width: int) -> str:
    """Leaves out whole parts from the start, since the end says most."""
    if len(name) <= width:
        return name
    tails = (name[len(outer) :] for outer in enclosing_layers(name)[:-1])
    return next((f"…{tail}" for tail in tails if len(tail) < width), shorten(name, width))
