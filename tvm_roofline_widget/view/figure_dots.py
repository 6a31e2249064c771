"""The dots, arrows and legend of the matplotlib picture."""

import math
from collections import defaultdict
from typing import Any, Literal, NamedTuple

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ..core.changes import ComparisonData, ViewData
from ..core.rows import Row, heaviest_first
from ..core.words import shorten
from .changes import Tone
from .figure_labels import Labels, Point
from .layer_names import dot_labels
from .marks import LIMITS, mark, program, reports

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
_COLORS = {"compute": "#0072b2", "memory": "#e69f00", None: "#8a9099"}
_GREY, _INK = "#8a9099", "#24292f"
_TONES = {
    "faster": ("faster", "#009e73", "-"),
    "slower": ("slower", "#d55e00", "-"),
    "unsure": ("not confirmed", _INK, "--"),
}
"""An arrow's name in the legend, its colour and its dashes."""
_LEGEND = {"alignment": "left", "fontsize": 7.5, "title_fontsize": 7.5, "frameon": False}
_MIN_RADIUS_PT, _MAX_RADIUS_PT = 2.0, 10.0
_EXECUTED, _AT_LEVEL = ("with all executed work", "x"), ("by the bytes that cross its roof", "|")
_FEWER_BYTES = 0.9


_LegendKey = tuple[str, str]
"""A name in the legend, and its marker."""
Arrows = list[tuple[Row, Row, Tone]]


class Dot(NamedTuple):
    row: Row
    at: Point
    radius: float
    in_strip: bool
    old: bool
    companions: tuple[tuple[_LegendKey, Point], ...] = ()
    """Its other places, each on a dotted line from it."""


def dots(data: ViewData) -> list[Dot]:
    """The rows that have a place: the report in front, then the old one, each heaviest first."""
    front, behind = reports(data)
    rows = [(row, False) for row in heaviest_first(front.rows)]
    rows += [(row, True) for row in heaviest_first(behind.rows if behind else ())]
    placed = [(row, old, place) for row, old in rows if (place := mark(row))]
    heaviest = max((row.weight_us or 0 for row, _, _ in placed), default=0) or 1
    compulsory = any(place.intensity for _, _, place in placed)
    found = []
    for row, old, place in placed:
        radius = max(_MIN_RADIUS_PT, _MAX_RADIUS_PT * math.sqrt((row.weight_us or 0) / heaviest))
        if place.gflop_per_s:
            if x := place.intensity if compulsory else place.accessed_intensity:
                found.append(Dot(row, (x, place.gflop_per_s), radius, False, old))
        elif place.gbyte_per_s:
            found.append(Dot(row, (place.gbyte_per_s, 0.0), radius, True, old))
    count = LIMITS["dots_with_companions"]
    return [dot._replace(companions=_companions(dot)) for dot in found[:count]] + found[count:]


def draw_dots(ax: Axes, labels: Labels, shown: list[Dot], arrows: Arrows, max_names: int) -> None:
    groups = defaultdict(list)
    for rank, dot in enumerate(sorted(shown, key=lambda dot: -dot.radius)):
        row, faint = dot.row, rank >= LIMITS["prominent_dots"]
        groups[dot.old, faint, row.bound, row.count_quality, row.timing == "none"].append(dot)
        labels.avoid(dot.at, dot.radius)
    for (old, faint, bound, quality, estimated), group in groups.items():
        color = _GREY if old else _COLORS[bound]
        hollow = old or estimated
        ax.scatter(
            [dot.at[0] for dot in group],
            [dot.at[1] for dot in group],
            s=[(2 * dot.radius) ** 2 for dot in group],
            marker="v" if quality == "upper_bound" else "o",
            facecolors="none" if hollow else color,
            edgecolors=color if hollow else "white",
            linewidths=1.2 if hollow else 0.5,
            alpha=0.25 if faint else 0.85,
            zorder=1.5 if faint else 3 if old else 4,
        )
    for dot in shown:
        _draw_companions(ax, labels, dot)
    changed = {end.name for _, end, _ in arrows}
    named = sorted((d for d in shown if not d.old), key=lambda d: d.row.name not in changed)
    named = named[:max_names]
    for dot, label in zip(named, dot_labels([dot.row for dot in named]), strict=True):
        labels.add_name(label or shorten(dot.row.name, 30), dot.at, dot.radius)
    _draw_arrows(ax, arrows, shown)


def _companions(dot: Dot) -> tuple[tuple[_LegendKey, Point], ...]:
    """Its place by executed work and, if it is large, by `roof_bytes`."""
    if dot.old:
        return ()
    row, (x, y), found = dot.row, dot.at, []
    if row.excess and not dot.in_strip:
        found.append((_EXECUTED, (x * row.excess, y * row.excess)))
    share = row.roof_bytes / row.bytes if row.roof_bytes and row.bytes else 1
    if share < _FEWER_BYTES and row.bound != "compute" and dot.radius > _MIN_RADIUS_PT:
        found.append((_AT_LEVEL, (x * share if dot.in_strip else x / share, y)))
    return tuple(found)


def places(shown: list[Dot]) -> list[Point]:
    """All that the axes must hold for these dots."""
    return [dot.at for dot in shown] + [at for dot in shown for _, at in dot.companions]


def _draw_companions(ax: Axes, labels: Labels, dot: Dot) -> None:
    for (_, marker), at in dot.companions:
        line = zip(dot.at, at, strict=True)
        ax.plot(*line, ls=":", lw=0.9, marker=marker, ms=6, markevery=[1], color=_INK, zorder=3.2)
        labels.avoid(at, 3)


def draw_program(ax: Axes, labels: Labels, data: ViewData) -> None:
    points = []
    for report, face in zip(reports(data), (_INK, "white"), strict=True):
        if report and (whole := program(report)):
            at = (whole.intensity, whole.gflop_per_s)
            ax.plot(*at, "D", ms=6, mfc=face, mec=_INK, mew=0.8, zorder=5)
            labels.avoid(at, 4.5)
            if face == _INK:
                labels.add_name(whole.name, at, 4.5)
            points.append(at)
    if len(points) == 2:
        _arrow(ax, points[1], points[0], (4, 4), _INK)


def _draw_arrows(ax: Axes, arrows: Arrows, shown: list[Dot]) -> None:
    by_name = {(dot.old, dot.row.name): dot for dot in shown}
    for old, new, tone in arrows:
        start, end = by_name.get((True, old.name)), by_name.get((False, new.name))
        if start and end:
            _arrow(ax, start.at, end.at, (0, min(end.radius, _MIN_RADIUS_PT)), *_TONES[tone][1:])


def draw_legend(ax: Axes, data: ViewData, shown: list[Dot], arrows: Arrows) -> None:
    front = [dot.row for dot in shown if not dot.old]
    estimated = any(row.timing == "none" for row in front)
    entries = []
    for bound, color in _COLORS.items():
        if any(row.bound == bound for row in front):
            name = f"{bound}-bound" if bound else "bound unknown"
            entries.append(_key(name, "o", mec=color, mfc="none" if estimated else color))
    if any(dot.row.count_quality == "upper_bound" for dot in shown):
        entries.append(_key("upper bound", "v", color=_GREY))
    keys = {key for dot in shown for key, _ in dot.companions}
    entries += [_key(name, marker, color=_INK) for name, marker in sorted(keys)]
    if isinstance(data, ComparisonData):
        entries.append(_key("before", "o", mec=_GREY, mfc="none"))
        used = [style for tone, style in _TONES.items() if any(a[2] == tone for a in arrows)]
        entries += [Line2D([], [], color=color, ls=ls, label=name) for name, color, ls in used]
    if entries:
        title = "area: time at the roof" if estimated else "area: total time"
        ax.legend(handles=entries, loc=_emptier_corner(ax, shown), title=title, **_LEGEND)


def _emptier_corner(ax: Axes, shown: list[Dot]) -> Literal["upper left", "lower right"]:
    """No dot is above the roofs, but there the legend takes the room of their labels."""
    to_axes = ax.transData + ax.transAxes.inverted()
    places = (to_axes.transform(dot.at) for dot in shown if not dot.in_strip)
    return "upper left" if any(x > 0.72 and y < 0.4 for x, y in places) else "lower right"


def _key(name: str, marker: str, **style: Any) -> Line2D:
    return Line2D([], [], ls="", marker=marker, ms=6, label=name, **style)


def _arrow(
    ax: Axes, start: Point, end: Point, radii: tuple[float, float], color: str, ls: str = "-"
) -> None:
    style = {"arrowstyle": "-|>", "color": color, "lw": 0.9, "mutation_scale": 8, "alpha": 0.8}
    shrink = {"shrinkA": radii[0], "shrinkB": radii[1], "ls": ls}
    ax.annotate("", end, start, arrowprops=style | shrink, zorder=4.5).set_in_layout(False)
