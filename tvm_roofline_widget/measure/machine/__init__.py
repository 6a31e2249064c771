"""Measures, caches and describes the limits of a device."""
