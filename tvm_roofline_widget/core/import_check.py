"""The outcome of holding an imported model against the framework that it came from."""

from typing import NamedTuple


class LayerLine(NamedTuple):
    """How far a layer's results are from the framework's, given the same inputs."""

    layer: str
    max_abs: float | None
    max_rel: float | None
    agrees: bool | None
    """None if its results could not show a difference, as random numbers cannot."""


class ImportVerdict(NamedTuple):
    """Whether TVM's import computes what its source does."""

    agrees: bool | None
    summary: str
    lines: tuple[LayerLine, ...] = ()
    """In the order of the model. There are none if only the outputs were compared."""

    @property
    def first_layer(self) -> str | None:
        return next((line.layer for line in self.lines if line.agrees is False), None)
