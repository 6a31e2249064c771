"""A model in the framework that it came from, against which its import is checked."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from ..core.comparator import Output


class Intermediate(NamedTuple):
    """A tensor that one of the source's operators computes from the model's inputs."""

    layer: str
    name: str
    operator: str = ""
    """The framework's name for it."""
    is_random: bool = False


class SourceModel(Protocol):
    """Inputs and outputs are in the order of the imported module's."""

    @property
    def framework(self) -> str:
        """Its name in a sentence."""

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[Output]:
        """The framework's outputs."""

    def import_intermediates(self) -> tuple[Any, list[Intermediate]]:
        """An import that returns every intermediate tensor, in order. It follows a `run`."""

    def run_on(self, inputs: Sequence[NDArray[Any]], ours: Sequence[Output]) -> Iterator[Output]:
        """The framework's value of each intermediate and then of each output, where every operator
        reads `ours` in place of the earlier intermediates."""
