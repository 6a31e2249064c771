"""The roofline as a matplotlib picture."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Sequence

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from ..core.changes import ComparisonData, ViewData
from ..core.gc_pause import gc_paused
from ..core.rows import computes
from ..core.words import number, plural, shorten
from .changes import arrows
from .figure_dots import Arrows, Dot, dots, draw_dots, draw_legend, draw_program, places
from .figure_labels import PLAIN_TEXT, Labels, Point
from .headline import headline
from .marks import LIMITS, Roof, program, reports, roofs

SIZE_INCHES = (7.6, 5.0)
_PNG_DPI = 130
_PADDING = LIMITS["axis_padding"]
_TITLE_LINE, _TICK_LETTER = 0.04, 0.0095
"""The height of a line of the title, and the width of a digit, over those of the figure."""
_LETTERS_PER_INCH = 16
_ROOF, _CEILING = "#3d444d", "#7d8590"
_STRIP_HEIGHT = 0.2
"""The height of the bandwidth strip, over that of the plot."""


def plot(data: ViewData, ax: Axes | None = None) -> Axes:
    """Draw on `ax`, or on a new pyplot figure."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=SIZE_INCHES, layout="constrained")
    every = dots(data)
    lines = [roof for roof in roofs(data) if roof.shown]
    in_plot = [dot for dot in every if not dot.in_strip]
    in_strip = [dot for dot in every if dot.in_strip]

    wholes = (program(report) for report in reports(data) if report)
    set_limits(ax, places(in_plot) + [(w.intensity, w.gflop_per_s) for w in wholes if w], lines)
    style(ax, "Arithmetic intensity (FLOP/byte)")
    ax.set_ylabel("Performance (GFLOP/s)", fontsize=9)
    _title(ax, data, every)
    labels = Labels(ax)
    draw_roofs(ax, labels, lines)
    draw_program(ax, labels, data)
    changes = arrows(data) if isinstance(data, ComparisonData) else []
    draw_dots(ax, labels, in_plot, changes, max_names=7)
    draw_legend(ax, data, every, changes)
    if in_strip:
        _draw_strip(_split_off_strip(ax), in_strip, changes, lines)
    if not every:
        note = "No kernel has both a count and a time to draw."
        ax.text(0.5, 0.25, note, transform=ax.transAxes, ha="center", color=_CEILING)
    return ax


def to_png(data: ViewData) -> bytes:
    def draw(figure: Figure) -> None:
        # A layout engine and minor ticks would take two thirds of the time, on every cell.
        main = plot(data, figure.add_subplot())
        letters = max(len(number(10.0 ** round(math.log10(y)))) for y in main.get_ylim())
        top = 0.975 - _TITLE_LINE * len(main.get_title("left").splitlines())
        figure.subplots_adjust(0.055 + _TICK_LETTER * letters, 0.095, 0.985, top)
        for ax in figure.axes:
            ax.minorticks_off()

    return png_of(draw, SIZE_INCHES)


@gc_paused()
def png_of(draw: Callable[[Figure], object], inches: tuple[float, float]) -> bytes:
    """A picture in matplotlib's default style, made without pyplot, which would keep it."""
    from PIL import Image

    with matplotlib.style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=inches, dpi=_PNG_DPI)
        canvas = FigureCanvasAgg(figure)
        draw(figure)
        canvas.draw()  # type: ignore[no-untyped-call]
    image = Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba())  # type: ignore[no-untyped-call]
    figure.clear()
    # A palette makes the file a third of the size, and a notebook keeps one for each output.
    stream = io.BytesIO()
    image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(stream, "png")
    return stream.getvalue()


def set_limits(ax: Axes, points: Sequence[Point], lines: list[Roof]) -> None:
    compute, memory = _peaks(lines, "compute"), _peaks(lines, "memory")
    ridges = [max(compute) / peak for peak in memory] if compute else []
    xs = [x for x, _ in points] + [ridge * side for ridge in ridges for side in (0.2, 3)] or [1.0]
    left, right = min(xs) / _PADDING, max(xs) * _PADDING
    ys = [y for _, y in points] + compute + [peak * left * _PADDING for peak in memory]
    if memory and not compute:
        ys.append(max(memory) * right / _PADDING)
    ys = ys or [1.0]
    bottom, top = min(ys) / _PADDING, max(ys) * _PADDING
    ax.set(xscale="log", yscale="log", xlim=(left, right), ylim=(bottom, top))


def _peaks(lines: Sequence[Roof], limit: str) -> list[float]:
    return [roof.peak for roof in lines if roof.limit == limit]


def style(ax: Axes, xlabel: str) -> None:
    ax.set_xlabel(xlabel, fontsize=9)
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=8)
    ax.grid(True, color=_CEILING, alpha=0.18, lw=0.6)
    ax.set_axisbelow(True)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
        axis.set_minor_formatter(NullFormatter())


def _title(ax: Axes, data: ViewData, shown: list[Dot]) -> None:
    head = headline(data)
    figures = head.figures[: 3 if isinstance(data, ComparisonData) else 2]
    facts = [f"{figure.value} {figure.caption}" for figure in figures]
    if head.estimate:
        facts.insert(0, "ESTIMATE, not measured")
    kernels = sum(computes(row.kind) for row in reports(data)[0].rows)
    drawn = sum(not dot.old and computes(dot.row.kind) for dot in shown)
    if kernels > drawn:
        facts.append(f"{plural(kernels - drawn, 'kernel')} not drawn")
    lines = [f"{shorten(head.title, 120)} on {shorten(head.machine, 240)}", " · ".join(facts)]
    lines += [" ".join(head.remarks).replace("`", "")] if head.remarks else []
    # About as many letters as the axes are wide: a subplot may be far smaller than our own figure.
    width = max(30, int(ax.bbox.width / ax.figure.dpi * _LETTERS_PER_INCH))
    title = "\n".join(textwrap.fill(line, width) for line in lines)
    ax.set_title(title, loc="left", fontsize=9, linespacing=1.5, **PLAIN_TEXT)


def draw_roofs(ax: Axes, labels: Labels, lines: list[Roof]) -> None:
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    fastest = max(_peaks(lines, "memory"), default=None)
    highest = max(_peaks(lines, "compute"), default=top)
    for roof in sorted(lines, key=lambda roof: (roof.ceiling, -roof.peak)):
        if roof.limit == "compute":
            start = max(left, roof.peak / fastest) if fastest else left
            outer, inner, unit = (right, roof.peak), (start, roof.peak), "GFLOP/s"
        else:
            start, end = max(left, bottom / roof.peak), min(right, highest / roof.peak)
            outer, inner, unit = (start, start * roof.peak), (end, end * roof.peak), "GB/s"
        color = _CEILING if roof.ceiling else _ROOF
        dashes, width = ("--", 0.8) if roof.ceiling else ("-", 1.2)
        ax.plot(*zip(outer, inner, strict=True), color=color, ls=dashes, lw=width, zorder=2)
        text = f"{shorten(roof.name, 40)}: {number(roof.peak)} {unit}"
        labels.add_roof(text, outer, inner, color)


def _split_off_strip(ax: Axes) -> Axes:
    """Give the bottom of the place that `ax` has to new axes."""
    figure, spec = ax.figure, ax.get_subplotspec()
    if spec is None:
        x, y, width, height = ax.get_position().bounds
        ax.set_position((x, y + 0.3 * height, width, 0.7 * height))
        return figure.add_axes((x, y, width, 0.15 * height))
    # A layout engine makes room for the axis between the two; without one, we must.
    root = getattr(figure, "figure", figure)
    gap = 0.02 if root.get_layout_engine() else 0.3
    grid = spec.subgridspec(2, 1, height_ratios=(1, _STRIP_HEIGHT), hspace=gap)
    ax.set_subplotspec(grid[0])
    return figure.add_subplot(grid[1])


def _draw_strip(ax: Axes, shown: list[Dot], changes: Arrows, lines: list[Roof]) -> None:
    memory = sorted((roof for roof in lines if roof.limit == "memory"), key=lambda r: r.peak)
    xs = [x for x, _ in places(shown)] + [roof.peak for roof in memory]
    ax.set(xscale="log", xlim=(min(xs) / 3.2, max(xs) * 3.2), ylim=(-1, 1), yticks=[])
    style(ax, "Bandwidth of kernels with no arithmetic (GB/s)")
    ax.spines["left"].set_visible(False)
    labels = Labels(ax)
    for index, roof in enumerate(memory):
        ax.axvline(roof.peak, color=_ROOF, ls="--" if roof.ceiling else "-", lw=1, zorder=2)
        labels.add_name(shorten(roof.name, 24), (roof.peak, -0.65 if index % 2 else 0.65), 0)
    draw_dots(ax, labels, shown, changes, max_names=3)
