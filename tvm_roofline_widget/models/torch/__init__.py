"""Imports the result of `torch.export.export`. Only this package needs torch."""
