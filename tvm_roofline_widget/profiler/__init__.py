"""Joins measurements to reports: record, profile, estimate, sweep and compare."""
