"""Finds the calls of a run by reading the lowered module, where no hook can watch one."""
