"""Schedules for a CPU, a rule a file. Rules go by a kernel's structure, never by its name."""
