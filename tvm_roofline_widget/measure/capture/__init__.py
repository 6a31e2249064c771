"""Watches TVM build and run, and keeps the TIR and the calls."""
