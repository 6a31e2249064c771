"""Runs a workload, and finds its calls, their times, and the limits of the machine."""
