"""Proposes implementations of one kernel, checks each against the original, and times them."""
