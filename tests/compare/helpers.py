"""Small synthetic reports, and what must hold for every comparison."""

import math
import warnings
from collections import Counter
from dataclasses import replace

import pytest

import tvm_roofline_widget as rl
from tests.view.samples import kernel, report
from tvm_roofline_widget.core.rows import Detail


def op(name, shapes, flops=1000, time_us=100.0, calls=1, blocks="", **changes):
    """`shapes` is like "8x16 16x4 8x4", the output last; each block writes that output."""
    tensors = [f"float32[{shape.replace('x', ', ')}]" for shape in shapes.split()]
    operators = tuple(f"{block}:{tensors[-1].replace(' ', '')}" for block in blocks.split())
    changes |= {"shapes": ", ".join(tensors), "detail": Detail(operators=operators)}
    return kernel(name, flops, 4096, time_us, calls, **changes)


def run(*rows, order=None, **fields):
    """A report in which the rows are called in `order`, a string of their names."""
    data = report(*rows, **fields)
    index = {row.name: i for i, row in enumerate(data.rows)}
    return rl.Report(replace(data, sequence=tuple(index[name] for name in (order or "").split())))


def through_csv(profile, folder):
    profile.to_csv(folder / "report.csv")
    return rl.load(folder / "report.csv")


def compared(before, after):
    """The comparison, after checking that it accounts for every row and microsecond once."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        comparison = rl.compare(before, after)
    changes = comparison._data.changes
    for side, profile in (("before", before), ("after", after)):
        rows = profile._data.rows
        names = Counter(name for change in changes for name in getattr(change, side))
        assert names == Counter(row.name for row in rows)
        if total := math.fsum(row.total_time_us or 0 for row in rows):
            times = (getattr(change, f"{side}_us") or 0 for change in changes)
            assert math.fsum(times) == pytest.approx(total, rel=1e-9)
    return comparison


def groups(before, after):
    """Each group as "old old -> new", which must be the same in the other direction."""

    def spelt(pairs):
        return {f"{' '.join(sorted(a))} -> {' '.join(sorted(b))}".strip() for a, b in pairs}

    found = spelt((c.before, c.after) for c in compared(before, after)._data.changes)
    assert found == spelt((c.after, c.before) for c in compared(after, before)._data.changes)
    return found
