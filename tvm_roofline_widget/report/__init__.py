"""Holds findings to roofs: rows, advice, warnings and comparisons."""
