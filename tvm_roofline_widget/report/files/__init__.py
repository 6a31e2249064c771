"""Reports and roofs as files: JSON and CSV, written and read back."""
