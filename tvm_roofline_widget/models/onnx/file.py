"""Reads an ONNX model as a Relax module."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.errors import RooflineError
from ...tvm_glue.placeholders import HAS_BLANKS
from ..npz import Arrays, PathWithInputs, as_inputs, read_npz
from ..relax_specs import Shapes
from .dimensions import input_shapes, input_types
from .importer import from_onnx
from .weights import (
    external_tensors,
    load_all_weights,
    load_deciding_weights,
    load_graph,
    numpy_dtype,
)


@dataclass(frozen=True, eq=False)
class OnnxFile(PathWithInputs):
    """A path that is read as a model, whatever its suffix. One parse serves names and import."""

    read: dict[str, Any] = field(default_factory=dict, repr=False)
    """Its "names", once known; and its "model", from `graph_names` until an import takes it."""


def as_onnx_file(source: Any) -> Any:
    """A path as an `OnnxFile`, and any other model as it is."""
    is_bare = isinstance(source, str | os.PathLike) and not isinstance(source, OnnxFile)
    return OnnxFile(os.fspath(source), {}) if is_bare else source


def import_onnx(
    source: Any,
    shapes: Shapes,
    inputs: Sequence[Any] = (),
    *,
    symbolic: bool = False,
    weights: bool = True,
    fit_inputs: bool = True,
) -> tuple[Any, dict[int, Any]]:
    """The module of a path or a ModelProto, and an `OnnxFile`'s arrays by their parameter.

    `shapes` fixes inputs or dimensions by their ONNX names. A dimension that nothing fixes is
    refused, unless it may stay `symbolic`. Without `weights`, the module has blanks for the
    external ones, and is good only for an estimate. Without `fit_inputs`, no input fixes a size.
    """
    file = source if isinstance(source := as_onnx_file(source), OnnxFile) else None
    model = source if file is None else file.read.pop("model", None) or load_graph(file)
    shown = "the model" if file is None else repr(os.fspath(file))
    if not model.graph.output:
        raise RooflineError(f"{shown} is not a whole ONNX model: it has no graph with outputs.")
    if (garbled := _garbled_name(model.graph)) is not None:
        raise RooflineError(f"{shown} is damaged: the name {garbled[:60]!r} is not UTF-8 text.")
    names, _ = both = graph_names(model)
    if file:
        file.read["names"] = both
    arrays = _checked_arrays(model.graph, file.arrays) if file and file.arrays else {}
    given = [*zip(names, inputs, strict=False), *arrays.items()] if fit_inputs else []
    extents = input_shapes(model.graph, _with_given(shapes, given), symbolic=symbolic)
    if not weights:
        load_deciding_weights(model, file)
    elif file is not None:
        load_all_weights(model, file)
    module = from_onnx(model, shown, extents, weights=weights)
    if not weights and any(external_tensors(model)):
        module = module.with_attr(HAS_BLANKS, True)
    return module, {names.index(n): a for n, a in arrays.items()}


def graph_names(source: Any) -> tuple[list[str], list[str]]:
    """The names of the inputs and of the outputs, for a path or a ModelProto."""
    if not isinstance(source := as_onnx_file(source), OnnxFile):
        return list(input_types(source.graph)), [value.name for value in source.graph.output]
    if "names" not in source.read:
        model = load_graph(source)
        source.read.update(names=graph_names(model), model=model)
    return source.read["names"]  # type: ignore[no-any-return]


def _garbled_name(graph: Any) -> bytes | None:
    """The first name that is no UTF-8, for which protobuf gives bytes."""
    names = [value.name for value in (*graph.input, *graph.output, *graph.initializer)]
    for node in graph.node:
        names += (node.op_type, *node.input, *node.output)
    return next((name for name in names if isinstance(name, bytes)), None)


def _with_given(shapes: Shapes, given: Sequence[tuple[str, Any]]) -> Shapes:
    own = {name: tuple(value.shape) for name, value in given if hasattr(value, "shape")}
    for name, shape in shapes.items():
        if own.get(name, tuple(shape)) != tuple(shape):
            raise RooflineError(f"{name!r} has the shape {own[name]} in --inputs, not {shape}.")
    return {**own, **shapes}


def read_samples(model: OnnxFile, files: Sequence[str]) -> list[tuple[Any, ...]]:
    """All of the model's inputs in their order, from each of some .npz files."""
    names, samples = graph_names(model)[0] if files else [], []
    for file in files:
        arrays = _checked_arrays(model.read["model"].graph, read_npz(file), repr(file))
        if missing := [name for name in names if name not in arrays]:
            raise RooflineError(
                f"{file!r} lacks the input {missing[0]!r}. A sample holds them all."
            )
        samples.append(tuple(arrays[name] for name in names))
    return samples


def _checked_arrays(graph: Any, arrays: Arrays, file: str = "--inputs") -> Arrays:
    """The arrays as inputs. TVM checks no index, so ids that a table lacks are refused here."""
    dtypes = {name: numpy_dtype(ty.elem_type) for name, ty in input_types(graph).items()}
    arrays = as_inputs(arrays, dtypes, file)
    tables = {tensor.name: tensor.dims for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Gather" and node.input[0] in tables and node.input[1] in arrays:
            table, name = node.input
            rows = tables[table][next((a.i for a in node.attribute if a.name == "axis"), 0)]
            if (outside := arrays[name][(arrays[name] < -rows) | (arrays[name] >= rows)]).size:
                raise RooflineError(
                    f"{name!r} in {file} has the index {outside[0]}, but {table!r}, which it "
                    f"looks up, has {rows} entries."
                )
    return arrays
