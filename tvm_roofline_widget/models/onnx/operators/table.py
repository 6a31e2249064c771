"""The operators that we convert ourselves, by domain and name."""

from ..node import Operator

OPERATORS: dict[tuple[str, str], Operator] = {}
