"""Finds a faster version of a workload: graph rewrites, and an implementation of each kernel."""
