"""Reads an ONNX file as a Relax module."""

import contextlib
import io
import os
import warnings
from collections.abc import Sequence
from typing import Any

from ..base.errors import RooflineError, tvm_cause, tvm_errors
from ..base.writing import StrPath
from .relax_specs import Shapes, bind_dimensions


def read_onnx(file: StrPath, shapes: Shapes) -> Any:
    """The model for inference, with `shapes` fixing inputs or dimensions by their ONNX names."""
    try:
        import onnx
        from tvm import relax
        from tvm.relax.frontend.onnx import from_onnx
    except ImportError as error:
        raise RooflineError("Reading ONNX needs the onnx package: `pip install onnx`.") from error
    name = os.fspath(file)
    try:
        model = onnx.load(name, format="protobuf")
    except OSError as error:
        raise RooflineError(f"Cannot read {name!r}: {error.strerror or error}.") from error
    except Exception as error:
        raise RooflineError(f"{name!r} is not a whole ONNX model: {tvm_cause(error)}") from error
    if not model.graph.output:
        raise RooflineError(f"{name!r} is not a whole ONNX model: it has no graph with outputs.")
    fixed = _input_shapes(model.graph, shapes)
    # The importer prints and warns about things that its exception also says.
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        with tvm_errors(f"TVM cannot import {name!r}"):
            return relax.transform.DecomposeOpsForInference()(from_onnx(model, shape_dict=fixed))


def _input_shapes(graph: Any, shapes: Shapes) -> dict[str, list[int]]:
    """A shape for every input. A named dimension that one input fixes is fixed for all."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = {v.name: v.type.tensor_type.shape.dim for v in graph.input if v.name not in weights}
    dimensions = sorted({dim.dim_param for dims in inputs.values() for dim in dims} - {""})
    named: dict[str, int] = {}
    for name, shape in shapes.items():
        if name in inputs:
            declared = [dim.dim_param or max(dim.dim_value, 0) or None for dim in inputs[name]]
            bind_dimensions(name, declared or [None] * len(shape), shape, named)
        elif name not in dimensions:
            known = ", ".join([*inputs, *dimensions])
            raise RooflineError(f"The model has no input or dimension {name!r}. It has {known}.")
        elif len(shape) != 1 or named.setdefault(name, shape[0]) != shape[0]:
            raise RooflineError(f"{name!r} is a dimension, and takes one size.")
    return {
        name: list(shapes[name]) if name in shapes else _filled(name, dims, named)
        for name, dims in inputs.items()
    }


def _filled(name: str, dims: Sequence[Any], named: dict[str, int]) -> list[int]:
    extents = [named.get(dim.dim_param, dim.dim_value) for dim in dims]
    unbound = [d.dim_param or f"#{axis}" for axis, d in enumerate(dims) if extents[axis] <= 0]
    if unbound:
        example = ",".join(str(max(extent, 1)) for extent in extents)
        raise RooflineError(
            f"The input {name!r} has the unbound dimension {', '.join(unbound)}. "
            f"Fix its shape, as in --shape {name}={example}."
        )
    return extents
