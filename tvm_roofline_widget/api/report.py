"""The report that users hold."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..base.errors import RooflineError
from ..base.writing import StrPath, write_text
from ..data.rows import ReportData
from ..files.csv_write import csv_text
from ..files.load import load_report
from ..files.report_json import write_json
from ..report.compare.changes import compare_data
from .comparison import Comparison, Viewable
from .kernel import Kernel, find_kernel
from .machine import Machine, machine_of

if TYPE_CHECKING:
    import pandas as pd


class Report(Viewable):
    """How far each kernel of a run is from the machine's limit, and why."""

    _data: ReportData

    def __init__(self, data: ReportData, sources: Mapping[str, Any] | None = None) -> None:
        self._data = data
        self._sources = sources or {}

    @functools.cached_property
    def machine(self) -> Machine:
        """The roofs that the kernels are held to."""
        return machine_of(self._data.machine)

    @property
    def label(self) -> str | None:
        """The title given by `label=` or `--label`."""
        return self._data.label

    @property
    def warnings(self) -> list[str]:
        """What concerns the whole run: why numbers may be off, and causes common to all rows."""
        return list(self._data.warnings)

    @property
    def wall_time_us(self) -> float | None:
        """The user's runs, summed, as timed with no hook; None if that was not measured."""
        return self._data.wall_time_us

    def kernel(self, name: str) -> Kernel:
        """The kernel of the row called `name`, to read it and to try new schedules on it."""

        return find_kernel(self._data, self._sources, name)

    def to_dataframe(self) -> pd.DataFrame:
        """The table, longest total time first. What is unknown is NA."""
        from ..report.table import to_dataframe

        return to_dataframe(self._data.rows)

    def to_csv(self, file: StrPath) -> None:
        """Write the table as CSV, which `load` can redraw."""

        write_text(file, csv_text(self._data))

    def save(self, file: StrPath) -> None:
        """Write the whole report as JSON, for `load`."""

        write_json(self._data, file)


def load(file: StrPath) -> Report:
    """Open a report written by `Report.save` or `Report.to_csv`, or by TVM's removed profiler.

    The content decides the format, not the extension. TVM is not imported.
    """
    if not isinstance(file, str | os.PathLike):
        raise RooflineError(f"`load` takes the path of a file, not a {type(file).__name__}.")
    return Report(load_report(file))


def compare(before: Report, after: Report) -> Comparison:
    """What changed between two reports, for each group of rows that do the same job.

    Reports that are not like for like, such as those of two machines, raise a `UserWarning`.
    """
    for side, report in (("before", before), ("after", after)):
        if not isinstance(report, Report):
            raise RooflineError(
                f"`{side}` must be a Report, not a {type(report).__name__}. Pass what `profile` "
                "or `%%roofline` gave you, or open a saved report with `load`."
            )
    data, alarms = compare_data(before._data, after._data)
    for alarm in alarms:
        warnings.warn(alarm, stacklevel=2)
    return Comparison(data)
