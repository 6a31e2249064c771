"""Works out concrete types for the parameters of a Relax function."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import relax

from ..base.errors import RooflineError
from ..base.words import listed
from ..counting.binding import checked_shape
from ..data.work import TensorSpec


@dataclass(frozen=True)
class ShapeSpec:
    """A parameter that is itself a shape."""

    shape: tuple[int, ...]


@dataclass(frozen=True)
class ScalarSpec:
    """A number that nothing fixes."""

    dtype: str


# A number is a scalar parameter's known value; a tuple holds the specs of its fields.
Spec = TensorSpec | ShapeSpec | ScalarSpec | int | float | tuple["Spec", ...]
Shapes = Mapping[str, Sequence[int]]


def relax_specs(func: Any, shapes: Shapes, given: Collection[str] = ()) -> dict[int, Spec]:
    """A spec for each parameter, by position, except those named in `given`.

    A symbol that one shape fixes is fixed for all parameters.
    """
    names = [param.name for param in func.params]
    if unknown := [name for name in shapes if name not in names]:
        shown = listed(map(repr, names), 12)
        raise RooflineError(f"There is no input {unknown[0]!r}. The inputs are {shown or 'none'}.")
    fixed = {name: checked_shape(name, shape) for name, shape in shapes.items()}
    symbols: dict[Any, int] = {}
    for param in func.params:
        if param.name in fixed and (dims := dims_of(param.ty)) is not None:
            declared = [dim if isinstance(dim, tvm.ir.Var) else _constant(dim) for dim in dims]
            bind_dimensions(param.name, declared, fixed[param.name], symbols)
    bound = func.bind_symbolic_vars(symbols) if symbols else func
    return {
        position: _spec(name, param.ty, fixed.get(name))
        for position, (name, param) in enumerate(zip(names, bound.params, strict=True))
        if name not in given
    }


def dims_of(ty: Any) -> Sequence[Any] | None:
    holder = ty.shape if isinstance(ty, relax.TensorType) else ty
    return getattr(holder, "values", None)


def _constant(dim: Any) -> int | None:
    return int(dim.value) if isinstance(dim, tvm.tirx.IntImm) else None


def bind_dimensions(
    name: str, dims: Sequence[Any], shape: Sequence[int], symbols: dict[Any, int]
) -> None:
    """Add to `symbols` what an input's shape fixes. A dimension is a size, a symbol or None."""
    if len(dims) != len(shape):
        raise RooflineError(f"{name!r} has {len(dims)} dimensions, so its shape cannot be {shape}.")
    for axis, (dim, extent) in enumerate(zip(dims, shape, strict=True)):
        fixed = dim is None or isinstance(dim, int)
        wanted = dim if fixed else symbols.setdefault(dim, extent)
        if wanted not in (None, extent):
            why = "in the module" if fixed else f"as {dim} in another shape"
            raise RooflineError(
                f"Dimension {axis} of {name!r} is given as {extent}, but is {wanted} {why}."
            )


def _spec(name: str, ty: Any, shape: tuple[int, ...] | None) -> Spec:
    if isinstance(ty, tvm.ir.TupleType):
        return tuple(_spec(name, field, None) for field in ty.fields)
    if isinstance(ty, tvm.ir.PrimType):
        return ScalarSpec(str(ty.dtype))
    if isinstance(ty, relax.ShapeType):
        return ShapeSpec(_extents(name, ty) if shape is None else shape)
    if isinstance(ty, relax.TensorType) and ty.dtype is not None:
        return TensorSpec(str(ty.dtype), _extents(name, ty) if shape is None else shape)
    raise RooflineError(f"We cannot make up a value for {name!r}, which is {ty}. Pass real inputs.")


def _extents(name: str, ty: Any) -> tuple[int, ...]:
    dims = dims_of(ty)
    extents = [_constant(dim) for dim in dims or ()]
    if dims is not None and None not in extents:
        return tuple(extent for extent in extents if extent is not None)
    unbound = [str(dim) for dim in dims or () if _constant(dim) is None]
    cause = f"the unbound dimension {', '.join(unbound)}" if unbound else "no known shape"
    example = [1 if extent is None else extent for extent in extents] or [1, 32]
    raise RooflineError(
        f"The input {name!r} has {cause}. Fix its shape, as in shapes={{{name!r}: "
        f"{tuple(example)}}} (on the command line, --shape {name}={','.join(map(str, example))})."
    )
