"""Compiles a new version of a kernel, checks it against the old one, and times both."""
