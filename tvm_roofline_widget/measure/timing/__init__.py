"""Times the calls of a Run, inside their model or on their own."""
