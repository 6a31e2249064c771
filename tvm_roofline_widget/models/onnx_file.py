"""Reads an ONNX model as a Relax module."""

import contextlib
import io
import os
import warnings
from collections.abc import Sequence
from typing import Any

from ..core.errors import RooflineError, tvm_cause, tvm_errors
from ..core.writing import StrPath
from ..tvm_glue.placeholders import HAS_BLANKS
from .layers.importers import from_onnx
from .npz import Arrays, PathWithInputs, as_inputs
from .onnx_dimensions import input_shapes, input_types
from .onnx_weightless import blank_weights, deciding_tensors
from .onnx_weights import external_tensors, load_weight
from .relax_specs import Shapes


class OnnxFile(PathWithInputs):
    """It is read as a model, whatever its suffix."""


def import_onnx(
    source: Any,
    shapes: Shapes,
    inputs: Sequence[Any] = (),
    *,
    symbolic: bool = False,
    weights: bool = True,
) -> tuple[Any, dict[int, Any]]:
    """The module of a path or a ModelProto, and an `OnnxFile`'s arrays by their parameter.

    `shapes` fixes inputs or dimensions by their ONNX names. A dimension that nothing fixes is
    refused, unless it may stay `symbolic`. Without `weights`, the module has blanks for the
    external ones, and is good only for an estimate.
    """
    file = source if isinstance(source, str | os.PathLike) else None
    model = source if file is None else _load_graph(file)
    shown = "the model" if file is None else repr(os.fspath(file))
    if not model.graph.output:
        raise RooflineError(f"{shown} is not a whole ONNX model: it has no graph with outputs.")
    if (garbled := _garbled_name(model.graph)) is not None:
        raise RooflineError(f"{shown} is damaged: the name {garbled[:60]!r} is not UTF-8 text.")
    names = list(input_types(model.graph))
    arrays = _checked_arrays(model.graph, source.arrays) if isinstance(source, OnnxFile) else {}
    given = [*zip(names, inputs, strict=False), *arrays.items()]
    extents = input_shapes(model.graph, _with_given(shapes, given), symbolic=symbolic)
    if not weights:
        _load_deciding(model, file)
    elif file is not None:
        _load_all(model, file)
    symbols = {str(n): n for shape in extents.values() for n in shape if not isinstance(n, int)}
    unbound = f" with {', '.join(symbols)} unbound, which shapes= can fix" if symbols else ""
    # The importer prints and warns about things that its exception also says.
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        blanks = contextlib.nullcontext() if weights else blank_weights()
        with tvm_errors(f"TVM cannot import {shown}{unbound}"), blanks:
            module = from_onnx(model, extents)
    if not weights and any(external_tensors(model)):
        module = module.with_attr(HAS_BLANKS, True)
    return module, {names.index(n): a for n, a in arrays.items()}


def graph_names(source: Any) -> tuple[list[str], list[str]]:
    """Those of the inputs and of the outputs, for a path or a ModelProto."""
    graph = (_load_graph(source) if isinstance(source, str | os.PathLike) else source).graph
    return list(input_types(graph)), [value.name for value in graph.output]


def _load_graph(file: StrPath) -> Any:
    try:
        import onnx
    except ImportError as error:
        raise RooflineError("Reading ONNX needs the onnx package: `pip install onnx`.") from error
    name = os.fspath(file)
    try:
        return onnx.load(name, format="protobuf", load_external_data=False)
    except OSError as error:
        raise RooflineError(f"Cannot read {name!r}: {error.strerror or error}.") from error
    except Exception as error:
        raise RooflineError(f"{name!r} is not a whole ONNX model: {tvm_cause(error)}") from error


def _garbled_name(graph: Any) -> bytes | None:
    """Protobuf gives bytes for a string that it cannot decode."""
    names = [value.name for value in (*graph.input, *graph.output, *graph.initializer)]
    for node in graph.node:
        names += (node.op_type, *node.input, *node.output)
    return next((name for name in names if isinstance(name, bytes)), None)


def _load_all(model: Any, file: StrPath) -> None:
    try:
        for _, tensor in external_tensors(model):
            load_weight(file, tensor)
    except RooflineError as error:
        raise RooflineError(f"{error} An estimate needs no weights.") from error.__cause__


def _load_deciding(model: Any, file: StrPath | None) -> None:
    for name, tensor in deciding_tensors(model):
        why = f"Even an estimate needs the values of {name!r}, which decide a shape or a kernel."
        if file is None:
            raise RooflineError(f"{why} Give the model's path, or load its external data.")
        try:
            load_weight(file, tensor)
        except RooflineError as error:
            raise RooflineError(f"{why} {error}") from error.__cause__


def _with_given(shapes: Shapes, given: Sequence[tuple[str, Any]]) -> Shapes:
    own = {name: tuple(value.shape) for name, value in given if hasattr(value, "shape")}
    for name, shape in shapes.items():
        if own.get(name, tuple(shape)) != tuple(shape):
            raise RooflineError(f"{name!r} has the shape {own[name]} in --inputs, not {shape}.")
    return {**own, **shapes}


def _checked_arrays(graph: Any, arrays: Arrays) -> Arrays:
    """TVM checks no index, so token ids that a table lacks would crash the process."""
    from onnx.helper import tensor_dtype_to_np_dtype

    dtypes = {n: tensor_dtype_to_np_dtype(ty.elem_type) for n, ty in input_types(graph).items()}
    arrays = as_inputs(arrays, dtypes) if arrays else {}
    tables = {tensor.name: tensor.dims for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Gather" and node.input[0] in tables and node.input[1] in arrays:
            table, name = node.input
            rows = tables[table][next((a.i for a in node.attribute if a.name == "axis"), 0)]
            if (outside := arrays[name][(arrays[name] < -rows) | (arrays[name] >= rows)]).size:
                raise RooflineError(
                    f"{name!r} in --inputs has the index {outside[0]}, but {table!r}, which it "
                    f"looks up, has {rows} entries."
                )
    return arrays
