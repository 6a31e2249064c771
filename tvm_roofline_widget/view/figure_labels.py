"""Places a figure's labels where they cover nothing."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.path import Path
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox

from .marks import LIMITS

Point = tuple[float, float]
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


class _Box(NamedTuple):
    """A rectangle in pixels. matplotlib's Bbox is too slow for our thousands of tests."""

    left: float
    bottom: float
    right: float
    top: float

    def holds(self, x: float, y: float) -> bool:
        return self.left <= x <= self.right and self.bottom <= y <= self.top

    def meets(self, other: _Box) -> bool:
        left, bottom, right, top = other
        return self.left < right and left < self.right and self.bottom < top and bottom < self.top


# The dots and lines that a label would rather not cover. Other labels it never covers.
_Obstacles = tuple[list[_Box], list[Path]]

_DIRECTIONS = ((1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (1, -1), (-1, 1), (-1, -1))
_GAPS_PT = (3, 14, 28, 44)
_ALONG_ROOF = LIMITS["label_places_along_roof"]
_MANY_DOTS, _FEW_DOTS = LIMITS["dots_that_labels_avoid"], LIMITS["dots_that_labels_never_cover"]


class Labels(Artist):
    """Places the axes' labels just before they are drawn, and draws nothing itself.

    Only then is the size of the axes known: a layout engine, or the caller, may change it.
    """

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self._ax = ax
        self._roofs: list[tuple[Annotation, list[Point]]] = []
        self._names: list[tuple[Annotation, Point, float]] = []
        self._taken: list[_Box] = []
        self._dots: list[tuple[Point, float]] = []
        self.set(zorder=0, in_layout=False)
        ax.add_artist(self)

    def avoid(self, at: Point, radius_pt: float) -> None:
        if len(self._dots) < _MANY_DOTS:
            self._dots.append((at, radius_pt))

    def add_roof(self, text: str, outer: Point, inner: Point, color: str) -> None:
        """Label the line from `outer` to `inner`, as near to `outer` as there is room."""
        label = self._annotate(text, outer, color=color, rotation_mode="anchor", va="bottom")
        self._roofs.append((label, [outer, inner]))

    def add_name(self, text: str, at: Point, radius_pt: float) -> None:
        """Label a dot. Earlier names get the better places; one with no room is left out."""
        leader = {"arrowstyle": "-", "lw": 0.5, "color": "0.55", "shrinkA": 0, "shrinkB": radius_pt}
        label = self._annotate(text, at, ha="center", va="center", arrowprops=leader)
        self._names.append((label, at, radius_pt))

    def draw(self, renderer: RendererBase) -> None:
        pt = _pixels_per_point(renderer)
        dots = [_box(self._pixels(at), 2 * r * pt, 2 * r * pt) for at, r in self._dots]
        lines = [Path(self._pixels(ends)) for _, ends in self._roofs]
        legend = self._ax.get_legend()
        self._taken = [_Box(*legend.get_window_extent(renderer).extents)] if legend else []
        for (label, _), own in zip(self._roofs, lines, strict=True):
            others = [line for line in lines if line is not own]
            attempts = [(dots, others), (dots, []), ([], [])]
            label.set_visible(any(self._place_roof(label, own, renderer, a) for a in attempts))
        for label, at, r in self._names:
            attempts = [(dots, lines), (dots, []), (dots[:_FEW_DOTS], [])]
            label.set_visible(any(self._place_name(label, at, r, renderer, a) for a in attempts))

    def _place_roof(
        self, label: Annotation, line: Path, renderer: RendererBase, avoid: _Obstacles
    ) -> bool:
        pt = _pixels_per_point(renderer)
        outer, inner = np.asarray(line.vertices)
        length = float(np.hypot(*(inner - outer))) or 1.0
        along = (inner - outer) / length
        rightwards = along if along[0] > 0 else -along
        normal = np.array([-rightwards[1], rightwards[0]])
        width, height = _size(label, renderer)
        steps = np.linspace(0, width, max(2, int(width / height * 1.5)))
        for lift in (1.5 * pt, -height - 2 * pt, 12 * pt):  # the last clears dots on the roof
            for fraction in _ALONG_ROOF:
                start = outer + along * max(fraction * length, height / 2) + normal * lift
                middle = start + normal * height / 2
                boxes = [_box(middle + along * s, 0.8 * height, 0.8 * height) for s in steps]
                # A label that is longer than its line starts at the outer end, and overhangs.
                fits = fraction * length + width <= length or fraction == _ALONG_ROOF[0]
                if fits and self._free(boxes, avoid):
                    self._taken += boxes
                    label.xyann = tuple((start - outer) / pt)
                    degrees = math.degrees(math.atan2(rightwards[1], rightwards[0]))
                    label.set(rotation=degrees, ha="left" if along[0] > 0 else "right")
                    return True
        return False

    def _place_name(
        self, label: Annotation, at: Point, radius: float, renderer: RendererBase, avoid: _Obstacles
    ) -> bool:
        pt = _pixels_per_point(renderer)
        size, centre = np.array(_size(label, renderer)), self._pixels(at)
        # A leader that ends beyond another dot would seem to name that one.
        in_the_way = [dot for dot in avoid[0][:_FEW_DOTS] if not dot.holds(*centre)]
        for gap in _GAPS_PT:
            for direction in map(np.array, _DIRECTIONS):
                offset = direction * ((radius + gap) * pt / np.hypot(*direction) + size / 2)
                box = _box(centre + offset, size[0] + 2 * pt, size[1] + pt)
                if self._free([box], avoid) and not _crosses(
                    Path([centre, centre + offset]), self._taken + in_the_way
                ):
                    self._taken.append(box)
                    label.xyann = tuple(offset / pt)
                    if leader := label.arrow_patch:
                        leader.set_visible(gap > _GAPS_PT[0])
                    return True
        return False

    def _free(self, boxes: list[_Box], avoid: _Obstacles) -> bool:
        frame, (dots, lines) = _Box(*self._ax.bbox.extents), avoid
        return all(
            frame.holds(box.left, box.bottom)
            and frame.holds(box.right, box.top)
            and not any(map(box.meets, self._taken + dots))
            and not any(_crosses(line, [box]) for line in lines)
            for box in boxes
        )

    def _pixels(self, at: Point | list[Point]) -> Any:
        return self._ax.transData.transform(at)

    def _annotate(self, text: str, at: Point, **style: Any) -> Annotation:
        style |= {"fontsize": 7.5, "zorder": 6, "in_layout": False, **PLAIN_TEXT}
        return self._ax.annotate(
            text, at, (0, 0), textcoords="offset points", annotation_clip=False, **style
        )


def _crosses(line: Path, boxes: list[_Box]) -> bool:
    (x0, y0), (x1, y1) = np.asarray(line.vertices).tolist()
    span = _Box(min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1))
    near = (Bbox.from_extents(*box) for box in boxes if box.meets(span))
    return any(line.intersects_bbox(box, filled=False) for box in near)


def _size(text: Text, renderer: RendererBase) -> tuple[float, float]:
    font = text.get_fontproperties()
    width, _, _ = renderer.get_text_width_height_descent(text.get_text(), font, False)
    return width, font.get_size_in_points() * _pixels_per_point(renderer)


def _pixels_per_point(renderer: Any) -> float:
    return float(renderer.points_to_pixels(1.0))


def _box(centre: Any, width: float, height: float) -> _Box:
    x, y, dx, dy = float(centre[0]), float(centre[1]), float(width) / 2, float(height) / 2
    return _Box(x - dx, y - dy, x + dx, y + dy)
