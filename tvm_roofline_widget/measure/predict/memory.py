"""Makes the values of a static walk: from TVM's own, from declared types, and as the VM would."""

import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import replace
from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from ...core.work import TensorSpec
from ...models.relax_specs import dims_of
from ...tvm_glue.abi import handle
from ...tvm_glue.placeholders import ConstantPool
from ...tvm_glue.tensors import CPU, size_of, spec_bytes
from ..capture.liveness import Liveness, Span
from .scalars import evaluate
from .values import Allocation, Contents, Extents, Given, Operand, Shape, Tensor, known

# Gives an operand's data as a tensor on this CPU, or None if it cannot be had.
Fetch = Callable[[Operand], Any]

_PAGE_BYTES = 4096
_ADDRESS_BITS = 48


class Memory:
    """The tensors of one walk."""

    def __init__(self, module: Any, target: Any, fetch: Fetch, liveness: Liveness) -> None:
        self._fetch, self._liveness = fetch, liveness
        self._addresses = itertools.count(1 << _ADDRESS_BITS, 1 << _ADDRESS_BITS)
        self._free: dict[tuple[int, bool], list[int]] = defaultdict(list)
        self._constants: dict[int, Tensor] = {}
        self._weights = ConstantPool(module)
        self.on_cpu = _is_cpu(target)
        """Where tensors are, unless the module says otherwise."""
        devices = dict(module.global_infos or {}).get("vdevice", ())
        self._devices = {index: _is_cpu(device.target) for index, device in enumerate(devices)}

    def storage(self, size: Shape | None, device_index: int, dtype: str) -> Allocation:
        """Allocate as the VM does, which reuses the last freed block of the same size."""
        on_cpu = device_index == -1 or self._devices.get(device_index, self.on_cpu)
        extents = known(size.shape) if size else None
        nbytes = None if extents is None else spec_bytes(TensorSpec(dtype, extents))
        free = [] if nbytes is None else self._free[-(-nbytes // _PAGE_BYTES), on_cpu]
        storage = Allocation(free.pop() if free else next(self._addresses), on_cpu, nbytes)
        weakref.finalize(storage, free.append, storage.address)
        return self._held(storage)

    def _held(self, storage: Allocation) -> Allocation:
        """Note an allocation as live until Python frees it, which is when the VM would."""
        held = self._liveness.allocate(storage.size or 0)
        self._liveness.place(held, Span(storage.address, storage.size or 0))
        weakref.finalize(storage, self._liveness.release, held)
        return storage

    def tensor(
        self, dtype: str | None, shape: Extents, source: Any = None, on_cpu: bool | None = None
    ) -> Tensor:
        """A tensor in memory that the VM does not manage."""
        storage = Allocation(next(self._addresses), self.on_cpu if on_cpu is None else on_cpu, None)
        if not isinstance(source, Given):
            self._held(storage)
        return Tensor(dtype, shape, Contents(storage, source=source))

    def weight(self, value: Any) -> Any:
        """Make the walk's value for a constant of the module. Equal ones are held once."""
        if isinstance(value, tvm_ffi.Tensor):
            value = self._weights.first_equal(value)
        found = self.constant(value)
        if isinstance(found, Tensor):
            self._liveness.add_constant(Span(found.address, size_of(value)))
        return found

    def constant(self, value: Any) -> Any:
        """Make the walk's value for one of TVM's run-time values."""
        if isinstance(value, tvm_ffi.Tensor):
            key = handle(value)
            if key not in self._constants:
                self._constants[key] = self.tensor(
                    str(value.dtype), tuple(value.shape), Given(value)
                )
            return self._constants[key]
        if isinstance(value, tvm_ffi.Shape):
            return Shape(tuple(value))
        if isinstance(value, list | tuple | tvm_ffi.Array):
            return tuple(map(self.constant, value))
        return str(value) if isinstance(value, str) else value

    def data(self, value: Any) -> Any:
        """The real value that `value` stands for, or None."""
        if isinstance(value, Tensor):
            return value.operand and self._fetch(value.operand)
        if isinstance(value, Shape):
            extents = known(value.shape)
            return None if extents is None else tvm_ffi.Shape(extents)
        return value if isinstance(value, int | float | str) else None

    def typed(self, value: Any, ty: Any, symbols: Mapping[Any, Any]) -> Any:
        """`value`, with what is not known of it filled in from its declared type."""
        if isinstance(ty, tvm.ir.TupleType):
            fields = value if isinstance(value, tuple) else [None] * len(ty.fields)
            pairs = zip(fields, ty.fields, strict=False)
            return tuple(self.typed(field, field_ty, symbols) for field, field_ty in pairs)
        if isinstance(ty, relax.ShapeType):
            return Shape(_filled(getattr(value, "shape", None), ty, symbols))
        if not isinstance(ty, relax.TensorType) or not isinstance(value, Tensor | None):
            return value
        if value is None:
            target = getattr(ty.vdevice, "target", None)
            value = self.tensor(None, None, on_cpu=None if target is None else _is_cpu(target))
        if value.spec:
            return value
        dtype = value.dtype or (str(ty.dtype) if ty.dtype else None)
        return replace(value, dtype=dtype, shape=_filled(value.shape, ty, symbols))


def learn_symbols(value: Any, ty: Any, symbols: MutableMapping[Any, Any]) -> None:
    """Bind the symbols that stand alone in the type of a parameter or a `match_cast`."""
    if isinstance(ty, tvm.ir.TupleType) and isinstance(value, tuple):
        for field, field_ty in zip(value, ty.fields, strict=False):
            learn_symbols(field, field_ty, symbols)
    elif isinstance(value, Tensor | Shape):
        for dim, extent in zip(dims_of(ty) or (), value.shape or (), strict=False):
            if isinstance(dim, tvm.ir.Var):
                symbols.setdefault(dim, extent)


def _filled(shape: Extents, ty: Any, symbols: Mapping[Any, Any]) -> Extents:
    dims = dims_of(ty)
    if dims is None or known(shape) is not None:
        return shape
    declared: list[Any] = [evaluate(dim, symbols) for dim in dims]
    pairs = zip(shape or declared, declared, strict=False)
    return tuple(other if extent is None else extent for extent, other in pairs)


def _is_cpu(target: Any) -> bool:
    return bool(target.get_target_device_type() == CPU)
