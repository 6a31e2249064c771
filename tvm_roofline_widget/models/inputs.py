"""The inputs of a subject: the user's own, or seeded ones."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tvm
import tvm_ffi

from ..core.errors import RooflineError
from ..core.words import listed
from ..core.work import TensorSpec, is_float
from ..counting.signature import bind_arguments, parameters, symbol_names
from ..tvm_glue.tensors import as_tensor, view_as
from .fills import filled, is_fillable
from .library import OpenLibrary
from .model_import import import_model, is_model, is_onnx
from .npz import Arrays, as_inputs
from .onnx_file import import_onnx
from .relax_specs import (
    CacheSpec,
    ScalarSpec,
    Shapes,
    ShapeSpec,
    Spec,
    checked_shapes,
    relax_specs,
    symbol_sizes,
)
from .shape_inputs import shape_inputs
from .signatures import own_name
from .workload import Subject, as_subject

ON_THE_COMMAND_LINE = "(on the command line, --inputs FILE.npz)"
"""Follows a request for real inputs."""
_LARGEST_FAN_IN = 4096


@dataclass(frozen=True)
class SyntheticInput:
    """Stands for a seeded value until it is needed."""

    spec: Spec
    seed: int
    sets_shape: str | None = field(default=None, compare=False)
    """The input's name, if its values set a shape."""
    fill: int | None = None
    """The value of all its integers, where the usual ones would be bad indices."""
    highest_index: int | None = None
    """If they are known to be indices: all from `fill`, or 0, up to this one are in range."""


@dataclass(frozen=True)
class Invocation:
    """An entry and its inputs."""

    entry: str
    inputs: tuple[Any, ...]

    @property
    def synthetic(self) -> list[Spec]:
        return [
            leaf for v in self.inputs if isinstance(v, SyntheticInput) for leaf in _leaves(v.spec)
        ]


def subject_and_calls(
    value: Any,
    entry: str | None,
    inputs: Sequence[Any],
    shapes: Shapes | None,
    *,
    weights: bool = True,
) -> tuple[Subject, list[Invocation]]:
    """The shapes of a model are fixed as it is imported, under the model's own names.

    Without `weights`, the subject is good only for an estimate.
    """
    named = {}
    if is_onnx(value) and not (inputs and shapes):
        value, arrays = import_onnx(
            value, checked_shapes(shapes), inputs, symbolic=bool(inputs), weights=weights
        )
        params, shapes = value["main"].params, None
        named = {params[at].name: tvm.runtime.tensor(array) for at, array in arrays.items()}
    elif is_model(value) and not (inputs and shapes):
        value, shapes = import_model(value, shapes), None
    subject = as_subject(value, entry)
    if isinstance(value, OpenLibrary) and value.arrays:
        named = _named_tensors(subject, value.arrays)
    return subject, invocations(subject, inputs, shapes, named)


def _named_tensors(subject: Subject, arrays: Arrays) -> dict[str, Any]:
    func = subject.function(subject.entries[0])
    if subject.is_relax:
        dtypes = {p.name: p.ty.dtype for p in func.params if isinstance(p.ty, tvm.relax.TensorType)}
    else:
        dtypes = {p.name: p.dtype for p in parameters(func) if p.shape is not None}
    typed = as_inputs(
        arrays, {name: np.dtype(str(t)) for name, t in dtypes.items() if t is not None}
    )
    return {name: tvm.runtime.tensor(array) for name, array in typed.items()}


def invocations(
    subject: Subject,
    inputs: Sequence[Any] = (),
    shapes: Shapes | None = None,
    named: Mapping[str, Any] | None = None,
) -> list[Invocation]:
    """What to call: with all the `inputs`, or else with the `named` ones and the rest made up."""
    shapes = checked_shapes(shapes)
    if inputs and shapes:
        raise RooflineError("Give inputs or shapes=, not both: inputs have shapes of their own.")
    if (inputs or shapes or named) and len(subject.entries) > 1:
        raise RooflineError(f"The module has the entries {subject.entries}. Choose with entry=.")
    return [
        _given(subject, entry, inputs) if inputs else _seeded(subject, entry, shapes, named or {})
        for entry in subject.entries
    ]


def _names(subject: Subject, entry: str) -> list[str]:
    func = subject.function(entry)
    return [str(param.name) for param in (func.params if subject.is_relax else parameters(func))]


def _given(subject: Subject, entry: str, inputs: Sequence[Any]) -> Invocation:
    names = _names(subject, entry)
    if len(inputs) != len(names):
        shown = listed(names, 12)
        outputs = "" if subject.is_relax else ", outputs included"
        raise RooflineError(
            f"{entry!r} takes {len(names)} arguments ({shown}{outputs}), but got {len(inputs)}. "
            "Pass them all, or none to have them made up."
        )
    return Invocation(entry, tuple(inputs))


def _seeded(
    subject: Subject, entry: str, shapes: Shapes | None, named: Mapping[str, Any]
) -> Invocation:
    func, names = subject.function(entry), _names(subject, entry)
    if unknown := sorted(set(named) - set(names)):
        raise RooflineError(f"{entry!r} has no parameter {unknown[0]!r}. It has {names}.")
    shapes = {**{n: v.shape for n, v in named.items() if hasattr(v, "shape")}, **(shapes or {})}
    if subject.is_relax:
        specs = relax_specs(func, shapes, named)
    else:
        scalars = {name: value for name, value in named.items() if isinstance(value, int)}
        tensors = [param.name for param in parameters(func) if param.shape is not None]
        scalars |= symbol_sizes(shapes, [*tensors, *named], symbol_names(func))
        shapes = {name: shape for name, shape in shapes.items() if name in tensors}
        bound = zip(parameters(func), bind_arguments(func, scalars, shapes), strict=True)
        specs = {
            at: ScalarSpec(param.dtype) if value is None else value
            for at, (param, value) in enumerate(bound)
        }
    sizing = (
        {at: own_name(func.params[at]) for at in shape_inputs(func)} if subject.is_relax else {}
    )
    values = (
        named[name] if name in named else SyntheticInput(specs[at], at, sizing.get(at))
        for at, name in enumerate(names)
    )
    return Invocation(entry, tuple(values))


def synthetic_shape_notes(calls: Sequence[Invocation]) -> list[str]:
    return [
        f"The values of {value.sets_shape!r} were made up, and they set a shape in the model, so "
        f"counts and times may be far from a real run's. Pass real inputs {ON_THE_COMMAND_LINE}."
        for call in calls
        for value in call.inputs
        if isinstance(value, SyntheticInput)
        and value.sets_shape
        and not isinstance(value.spec, ShapeSpec)
    ]


def _leaves(spec: Spec) -> list[Spec]:
    return [leaf for part in spec for leaf in _leaves(part)] if isinstance(spec, tuple) else [spec]


def realise(value: Any, device: Any) -> Any:
    """The value as TVM takes it, on `device`. A tensor that is fit for that is not copied."""
    if isinstance(value, SyntheticInput):
        return _make(value.spec, np.random.default_rng(value.seed), device, value.fill)
    if isinstance(value, list | tuple) and not isinstance(value, tvm_ffi.Shape):
        return tuple(realise(item, device) for item in value)
    if isinstance(value, np.ndarray):
        return tvm.runtime.tensor(value, device)
    if isinstance(value, np.generic):
        return value.item()
    tensor = as_tensor(value.detach() if hasattr(value, "detach") else value)
    if tensor is None:
        return value
    if not tensor.is_contiguous():
        return tvm.runtime.tensor(np.from_dlpack(tensor), device)
    aligned = tensor is value or not (tensor.data_ptr() or 0) % 64
    return tensor if aligned and tensor.device == device else tensor.copyto(device)


def _make(spec: Spec, random: np.random.Generator, device: Any, fill: int | None) -> Any:
    if isinstance(spec, tuple):
        return tuple(_make(part, random, device, fill) for part in spec)
    if isinstance(spec, CacheSpec):
        raise RooflineError(
            "A KV cache is made up only for an estimate. To measure a model that has one, run it "
            "inside `record()` or `%%roofline`."
        )
    if isinstance(spec, ShapeSpec):
        return tvm_ffi.Shape(spec.shape)
    if isinstance(spec, ScalarSpec):
        return 1.0 if is_float(spec.dtype) else 1 if fill is None else fill
    if not isinstance(spec, TensorSpec):
        return spec
    if fill is not None and is_fillable(spec):
        return tvm.runtime.tensor(filled(spec, fill), device)
    return synthetic_tensor(spec, random, device)


def synthetic_tensor(spec: TensorSpec, random: np.random.Generator, device: Any) -> Any:
    """Values that are least likely to do harm.

    Floats are positive, for roots and logarithms, and scaled so that layers of them neither
    overflow nor sink into denormals, which are slow. Integers are 1: a usual index, divisor and
    mask. Bytes, which are quantised data more often than indices, vary a little.
    """
    dtype = tvm_ffi.dtype(spec.dtype)
    if dtype.bits < 8 or dtype.lanes > 1:
        size = math.ceil(math.prod(spec.shape) * dtype.bits * dtype.lanes / 8)
        scalar = str(dtype.with_lanes(1)) if dtype.bits >= 8 else "uint8"
        flat = TensorSpec(scalar, (size * 8 // max(dtype.bits, 8),))
        return view_as(synthetic_tensor(flat, random, device), spec)
    values: Any
    if is_float(spec.dtype):
        values = random.random(spec.shape, np.float32)
        values += 0.5
        if dtype.bits > 16:
            values /= min(max(math.prod(spec.shape[1:]), 1), _LARGEST_FAN_IN)
    elif dtype.bits == 8 and spec.dtype != "bool":
        values = random.integers(1, 4, spec.shape, np.int8)
    else:
        values = np.ones(spec.shape, np.int8)
    return tvm.runtime.tensor(np.asarray(values).astype(spec.dtype, copy=False), device)
