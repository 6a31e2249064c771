"""Lowers a model's precision: calibrates it, chooses its layers, and measures the cost."""
