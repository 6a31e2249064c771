"""The roofline model: the least time of a kernel on a machine."""

from ..report.assemble import _ran_on
from ..report.verdicts import make_row
from .findings import Finding
from .roofs import Roofs


def roof_time_us(finding: Finding, machine: Roofs) -> float | None:
    return make_row("", finding, machine if _ran_on(finding, machine) else None).roof_time_us
