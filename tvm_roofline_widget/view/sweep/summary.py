"""A sweep's headline, and its table in words."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ...core.rows import computes
from ...core.sweep import SweepData, sizes_in_words
from ...core.words import UNKNOWN, byte_size, duration, listed, number, percent, plural, printable
from ...report.sweep_lines import sweep_line, sweep_lines
from ..headline import Headline
from ..notes import roof_sign
from ..text import align, legend_of, under_headline
from .trails import bound_changes

_NUMBERS = re.compile(r"[<\d][\d.,]*( ?[a-zA-Zµ]?[Bs]\b)?")
_WORTH_SAYING = 1.1
_TIMES = " \N{MULTIPLICATION SIGN} "


def sweep_headline(data: SweepData) -> Headline:
    over = " and ".join(data.symbols)
    return Headline(
        title=f"{data.label}, over {over}" if data.label else f"Sweep over {over}",
        machine=data.reports[0].setting if data.reports else data.machine,
        estimate=data.is_estimate,
        figures=(),
        shares=(),
        leads_title="",
        leads=(),
        warnings=(*_failures(data), *_uncounted(data), *_warnings(data)),
        remarks=(*bound_changes(data), *_padding(data)),
    )


def rate_unit(data: SweepData) -> str:
    """That of `items_per_s`."""
    return "tokens/s" if data.has_tokens else _TIMES.join((*data.item_symbols, "runs/s"))


def sweep_table(data: SweepData) -> tuple[list[str], list[list[str]]]:
    """Headings as `align` takes them, and a line for each point."""
    unit = rate_unit(data)
    measured = ["total", "at the roofs", "of roof", unit]
    figures = ["at the roofs", unit] if data.is_estimate else measured
    counts = {"FLOPs": "total_flops"}
    if any(_padding(data)):
        counts = {"useful ops": "total_useful_ops", "executed FLOPs": "total_flops"}
    headings = [*data.symbols, *figures, *counts, "bytes", "peak memory", "<bound"]
    table = []
    for point, line in zip(data.points, sweep_lines(data), strict=True):
        sign = roof_sign(point.report.rows) if point.report and line["total_roof_time_us"] else ""
        cells = [sign + duration(line["total_roof_time_us"])]
        if data.is_estimate:
            cells += [sign.translate(str.maketrans("≤≥", "≥≤")) + number(line["roof_items_per_s"])]
        else:
            of_roof = percent(line["efficiency_pct"])
            cells = [duration(line["total_time_us"]), *cells]
            cells += [of_roof if of_roof == UNKNOWN else sign + of_roof]
            cells += [number(line["items_per_s"])]
        sizes = (line["total_bytes"], line["peak_memory_bytes"])
        cells += [
            *(number(line[column]) for column in counts.values()),
            *(UNKNOWN if n is None else byte_size(n) for n in sizes),
        ]
        room = point.report.machine.memory_bytes if point.report and data.is_estimate else None
        too_large = " (does not fit)" if room and (line["peak_memory_bytes"] or 0) > room else ""
        cells += ["(failed)" if point.error else (line["bound"] or UNKNOWN) + too_large]
        table.append([*map(str, point.sizes), *cells])
    return [printable(heading) for heading in headings], table


def sweep_legend(data: SweepData) -> list[str]:
    """What the signs in the table mean."""
    return legend_of({roof_sign(report.rows) for report in data.reports})


def sweep_text(data: SweepData) -> str:
    return under_headline(sweep_headline(data), align(*sweep_table(data)) + sweep_legend(data))


def _where(data: SweepData, sizes: list[tuple[int, ...]]) -> str:
    others = f" and {plural(len(sizes) - 1, 'more point')}" if sizes[1:] else ""
    return sizes_in_words(data.symbols, sizes[0]) + others


def _failures(data: SweepData) -> Iterator[str]:
    failed = defaultdict(list)
    for point in data.points:
        if point.error:
            failed[point.error].append(point.sizes)
    return (f"No report at {_where(data, sizes)}. {error}" for error, sizes in failed.items())


def _padding(data: SweepData) -> Iterator[str]:
    """Names the point that executes the most beside its useful operations, if that is much."""
    ratios = {
        point.sizes: line["total_flops"] / line["total_useful_ops"]
        for point, line in zip(data.points, sweep_lines(data), strict=True)
        if line["total_useful_ops"]
    }
    worst = max(ratios, key=ratios.__getitem__, default=None)
    if worst and ratios[worst] > _WORTH_SAYING:
        yield (
            f"At {_where(data, [worst])}, the kernels execute {number(ratios[worst])} times their "
            "useful operations: the rest is padding to whole tiles, or repeated work. The times "
            "at the roofs rest on the useful ones."
        )


def _uncounted(data: SweepData) -> Iterator[str]:
    short = (p.report for p in data.points if sweep_line(data, p)["total_roof_time_us"] is None)
    rows = (row for report in filter(None, short) for row in report.rows if computes(row.kind))
    if names := dict.fromkeys(row.function for row in rows if row.roof_time_us is None):
        yield (
            f"Some points have no time at the roofs, for want of a count or a roof for "
            f"{listed(names)}. `sweep.reports` has the other kernels."
        )


def _warnings(data: SweepData) -> Iterator[str]:
    """Those that differ only in their numbers are given once, as at the first point with it."""
    alike: dict[str, dict[tuple[int, ...], str]] = defaultdict(dict)
    for point in data.points:
        for warning in point.report.warnings if point.report else ():
            alike[_NUMBERS.sub("", warning)].setdefault(point.sizes, warning)
    for texts in alike.values():
        first = next(iter(texts.values()))
        everywhere = list(texts.values()) == [first] * len(data.reports)
        yield first if everywhere else f"At {_where(data, list(texts))}: {first}"
