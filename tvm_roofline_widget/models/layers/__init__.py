"""Traces each call of a compiled model back to a layer of the model that the user wrote."""
