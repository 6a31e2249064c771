"""The VM instrument that times each call, and the log that it writes."""
