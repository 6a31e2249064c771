"""A package, so that its tests can share one process with stand-in GPUs."""
