"""The only place where steps are put in order."""
