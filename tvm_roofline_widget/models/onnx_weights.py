"""The files in which an ONNX model keeps weights outside itself."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..core.errors import RooflineError, tvm_cause
from ..core.writing import StrPath


def graphs_in(graph: Any) -> Iterator[Any]:
    """Each graph comes before those inside its nodes."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def external_tensors(model: Any) -> Iterator[tuple[str, Any]]:
    """Each tensor whose data is still in a file, with the name by which nodes take it."""
    for graph in graphs_in(model.graph):
        named = [(tensor.name, tensor) for tensor in graph.initializer]
        named += [(n.output[0], a.t) for n in graph.node if n.output for a in n.attribute]
        yield from ((name, tensor) for name, tensor in named if is_external(tensor))


def is_external(tensor: Any) -> bool:
    return bool(tensor.data_location == tensor.EXTERNAL)


def weight_files(model: str) -> list[str]:
    """No files for a model that cannot be read: importing it will say why."""
    try:
        import onnx

        loaded = onnx.load(model, format="protobuf", load_external_data=False)
    except Exception:
        return []
    names = {_location(tensor) for _, tensor in external_tensors(loaded)}
    return [str(_named_file(model, name)) for name in sorted(names)]


def load_weight(model: StrPath, tensor: Any) -> None:
    """Read an external tensor's data into it."""
    from onnx.external_data_helper import load_external_data_for_tensor

    location = _location(tensor)
    try:
        file = _real_file(model, location)
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = file.name
        load_external_data_for_tensor(tensor, str(file.parent))
    except Exception as error:
        raise RooflineError(
            f"Cannot read the weights of {os.fspath(model)!r} from {location!r}: "
            f"{tvm_cause(error)}. Copy the whole file into the model's folder."
        ) from error
    tensor.data_location = tensor.DEFAULT


def _location(tensor: Any) -> str:
    return next((entry.value for entry in tensor.external_data if entry.key == "location"), "")


def _named_file(model: StrPath, location: str) -> Path:
    """Beside the model's path; or, if that is a link with nothing beside it, beside the model."""
    named = Path(model).parent / location
    beside_real = Path(os.path.realpath(model)).parent / location
    return beside_real if not os.path.lexists(named) and os.path.lexists(beside_real) else named


def _real_file(model: StrPath, location: str) -> Path:
    """A model must not make us read just any file, so a link must end where the model lies.

    That is how a model hub's cache keeps them: both files are links into one folder of blobs.
    """
    if Path(location).is_absolute() or ".." in Path(location).parts:
        raise ValueError("the path leaves the model's folder")
    real, home = _named_file(model, location).resolve(), Path(model).resolve().parent
    if real != Path(model).parent.resolve() / location and not real.is_relative_to(home):
        raise ValueError(
            f"it is a link to {str(real)!r}, and a link is followed only into {str(home)!r}, "
            "where the model really lies"
        )
    if not real.exists():
        raise FileNotFoundError("there is no such file")
    return real
