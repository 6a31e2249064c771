"""Our converters, from torch's basic operators to Relax. Each file adds its own to the table."""

from . import arithmetic, indexing, layout, networks, reductions, windows  # noqa: F401
from .table import converter_for, with_defaults

__all__ = ["converter_for", "with_defaults"]
