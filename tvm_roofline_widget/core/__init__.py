"""Errors, words, the plain data types, paired statistics and the comparator of outputs."""
