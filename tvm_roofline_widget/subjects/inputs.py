"""The inputs of a subject: the user's own, or seeded ones."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm
import tvm_ffi

from ..base.errors import RooflineError
from ..base.words import listed
from ..counting.signature import bind_arguments, parameters
from ..data.work import TensorSpec, is_float
from ..tvm_glue.tensors import as_tensor, view_as
from .relax_specs import ScalarSpec, Shapes, ShapeSpec, Spec, relax_specs
from .subject import Subject

_LARGEST_FAN_IN = 4096


@dataclass(frozen=True)
class MadeUp:
    """Stands for a seeded value until it is needed."""

    spec: Spec
    seed: int


@dataclass(frozen=True)
class Invocation:
    """An entry and its inputs."""

    entry: str
    inputs: tuple[Any, ...]

    @property
    def made_up(self) -> list[Spec]:
        return [leaf for v in self.inputs if isinstance(v, MadeUp) for leaf in _leaves(v.spec)]


def invocations(
    subject: Subject,
    inputs: Sequence[Any] = (),
    shapes: Shapes | None = None,
    named: Mapping[str, Any] | None = None,
) -> list[Invocation]:
    """What to call: with all the `inputs`, or else with the `named` ones and the rest made up."""
    if shapes is not None and not isinstance(shapes, Mapping):
        raise RooflineError('shapes= maps input names to shapes, as in {"x": (1, 32)}.')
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
        bound = zip(parameters(func), bind_arguments(func, scalars, shapes), strict=True)
        specs = {
            at: ScalarSpec(param.dtype) if value is None else value
            for at, (param, value) in enumerate(bound)
        }
    values = (named[n] if n in named else MadeUp(specs[at], at) for at, n in enumerate(names))
    return Invocation(entry, tuple(values))


def _leaves(spec: Spec) -> list[Spec]:
    return (
        [leaf for field in spec for leaf in _leaves(field)] if isinstance(spec, tuple) else [spec]
    )


def realise(value: Any, device: Any) -> Any:
    """The value as TVM takes it, on `device`. A tensor that is fit for that is not copied."""
    if isinstance(value, MadeUp):
        return _make(value.spec, np.random.default_rng(value.seed), device)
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


def _make(spec: Spec, random: np.random.Generator, device: Any) -> Any:
    if isinstance(spec, tuple):
        return tuple(_make(field, random, device) for field in spec)
    if isinstance(spec, ShapeSpec):
        return tvm_ffi.Shape(spec.shape)
    if isinstance(spec, ScalarSpec):
        return 1.0 if is_float(spec.dtype) else 1
    if not isinstance(spec, TensorSpec):
        return spec
    return seeded_tensor(spec, random, device)


def seeded_tensor(spec: TensorSpec, random: np.random.Generator, device: Any) -> Any:
    """Values that are least likely to do harm.

    Floats are positive, for roots and logarithms, and scaled so that layers of them neither
    overflow nor sink into denormals, which are slow. Integers are 1: a valid index, divisor and
    mask. Bytes, which are quantised data more often than indices, vary a little.
    """
    dtype = tvm_ffi.dtype(spec.dtype)
    if dtype.bits < 8 or dtype.lanes > 1:
        size = math.ceil(math.prod(spec.shape) * dtype.bits * dtype.lanes / 8)
        scalar = str(dtype.with_lanes(1)) if dtype.bits >= 8 else "uint8"
        flat = TensorSpec(scalar, (size * 8 // max(dtype.bits, 8),))
        return view_as(seeded_tensor(flat, random, device), spec)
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
