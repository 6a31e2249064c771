"""Errors, wording, whole-file writing and progress: what every other package uses."""
