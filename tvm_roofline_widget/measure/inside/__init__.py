"""Finds where the time goes inside a kernel, by sampling its program counter."""
