"""Rewrites of a Relax module, one a file. `registry.py` lists them.

An optimisation's script holds the text of the others, and of those in `tvm_glue` that they import.
So they import nothing else of ours, and no two define the same name.
"""
