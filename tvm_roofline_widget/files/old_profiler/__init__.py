"""Reads the JSON and CSV of the profiler that TVM had until 0.23."""
