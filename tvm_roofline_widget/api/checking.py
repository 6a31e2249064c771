"""`check`, and the result that users hold."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..core.errors import RooflineError
from ..core.import_check import ImportVerdict, LayerLine
from ..core.rows import columns_of
from ..measure.machine.device import Device
from ..models.loading import every_import
from ..models.model_import import is_model
from ..models.relax_specs import Shapes
from ..profiler.check import check_workloads
from ..report.table import records_frame
from ..view.text import check_text

if TYPE_CHECKING:
    import pandas as pd


class Check:
    """Whether TVM's import of a model computes what the model's own framework does."""

    def __init__(self, verdict: ImportVerdict) -> None:
        self._verdict = verdict

    @property
    def agrees(self) -> bool | None:
        """Whether every layer is the same, within rounding; None if nothing could have differed."""
        return self._verdict.agrees

    @property
    def first_layer(self) -> str | None:
        """The first layer that differs, if one does."""
        return self._verdict.first_layer

    def to_dataframe(self) -> pd.DataFrame:
        """A line for each layer, in the model's order: `layer`, `max_abs`, `max_rel`, `agrees`."""
        return records_frame(self._verdict.lines, columns_of(LayerLine))

    def __repr__(self) -> str:
        return check_text(self._verdict)


def check(source: Any, *inputs: Any, shapes: Shapes | None = None) -> Check:
    """Run a model in TVM and in its own framework, and name the first layer that differs.

    Args:
        source: The path of an ONNX file, an onnx.ModelProto, or a torch ExportedProgram.
        inputs: As in `profile`. They are never changed. Synthetic ones if none.
        shapes: The shapes of synthetic inputs, like `{"x": (1, 32)}`.

    Raises:
        RooflineError: the model cannot be imported, or one of the two cannot run it.
    """
    if not is_model(source):
        raise RooflineError(
            f"A {type(source).__name__} has no other framework to be checked against. Give a path "
            "that ends in .onnx, an onnx.ModelProto, or the result of `torch.export.export`. "
            "`compare` holds two modules against each other."
        )
    return Check(check_workloads(every_import(source, inputs, shapes), Device.of(None)))
