"""What the VM's built-in functions do to the values of a static walk."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...core.errors import BAD_VALUES, CHECK_FAILED
from ...tvm_glue.builtins import global_func
from ...tvm_glue.tensors import CPU
from .memory import Memory
from .scalars import Heap
from .values import Allocation, Closure, Contents, Shape, Tensor

# The codes in the arguments of match_shape, and of make_shape.
_EQUALS_NUMBER, _STORE, _EQUALS_SLOT = 0, 1, 3
_USE_NUMBER = 0

_COMPUTED_HERE = ("relax.run.nonzero", "relax.run.shape_to_tensor", "relax.run.unique")


class MismatchError(Exception):
    """One of the VM's checks would fail."""


class Builtins:
    """Does what the VM's builtins do: each public method but `call` is the one of its name."""

    def __init__(self, memory: Memory, bad_values: list[str]) -> None:
        self._memory, self._bad_values = memory, bad_values
        self.caches: list[tuple[Any, ...]] = []
        """The arguments of each paged KV cache that was made."""

    def call(self, name: str, arguments: Sequence[Any]) -> Any:
        """The result of a function that has no TIR; None if only a run can tell."""
        if name == "runtime.TVMTensorCreateView":
            return self._view(*arguments)
        if name in _COMPUTED_HERE:
            return self._compute(name, arguments)
        prefix, _, short = name.rpartition(".")
        method = getattr(self, short, None) if prefix == "vm.builtin" else None
        return method(*arguments) if method else None

    def alloc_shape_heap(self, _size: int) -> Heap:
        return {}

    def alloc_storage(
        self, size: Shape | None, device_index: int, dtype: Any, *_: Any
    ) -> Allocation:
        return self._memory.storage(size, device_index, str(dtype))

    def alloc_tensor(self, storage: Any, offset: Any, shape: Any, dtype: str, *_: Any) -> Tensor:
        if not isinstance(storage, Allocation):
            return self._memory.tensor(dtype, shape and shape.shape)
        return Tensor(dtype, shape and shape.shape, Contents(storage, offset or 0))

    def check_tensor_info(self, value: Any, rank: int, *rest: Any) -> None:
        dtype = rest[0] if len(rest) > 1 else None
        if value is None:
            return
        if not isinstance(value, Tensor):
            raise MismatchError(f"{rest[-1]}expects a tensor")
        if value.shape is not None and rank not in (-1, len(value.shape)):
            raise MismatchError(f"{rest[-1]}expects {rank} dimensions, not {len(value.shape)}")
        if dtype and value.dtype and dtype not in ("void", value.dtype):
            raise MismatchError(f"{rest[-1]}expects {dtype}, not {value.dtype}")

    def match_shape(self, value: Any, heap: Heap, rank: int, *rest: Any) -> None:
        extents = getattr(value, "shape", None)
        if str(rest[-1]).startswith(CHECK_FAILED) and extents == (1,):  # an importer's own check
            raise MismatchError(rest[-1].removeprefix(CHECK_FAILED).strip(" :."))
        if extents is not None and len(extents) != rank:
            raise MismatchError(f"{rest[-1]}expects {rank} dimensions, not {len(extents)}")
        for axis, extent in enumerate(extents or [None] * rank):
            code, slot = rest[2 * axis : 2 * axis + 2]
            self.match_prim_value(extent, heap, code, slot, f"{rest[-1]}dimension {axis} ")

    def match_prim_value(self, value: Any, heap: Heap, code: int, slot: int, place: str) -> None:
        if str(place).startswith(BAD_VALUES):
            self._bad_values += [str(place)] if value else []
        elif code == _STORE:
            heap[slot] = value
        elif code in (_EQUALS_NUMBER, _EQUALS_SLOT):
            wanted = slot if code == _EQUALS_NUMBER else heap.get(slot)
            if None not in (value, wanted) and value != wanted:
                raise MismatchError(f"{place}must be {wanted}, not {value}")

    def make_prim_value(self, heap: Heap, code: int, slot: int) -> int | None:
        return slot if code == _USE_NUMBER else heap.get(slot)

    def make_shape(self, heap: Heap, _rank: int, *codes: int) -> Shape:
        pairs = zip(codes[::2], codes[1::2], strict=True)
        return Shape(tuple(self.make_prim_value(heap, *pair) for pair in pairs))

    def shape_of(self, tensor: Tensor | None) -> Shape:
        return Shape(tensor.shape if tensor else None)

    def tensor_to_shape(self, tensor: Any) -> Shape:
        data = self._memory.data(tensor)
        return Shape(None if data is None else tuple(data.numpy().tolist()))

    def read_if_cond(self, condition: Any) -> bool | None:
        data = self._memory.data(condition)
        if data is None:
            return None
        return bool(data.numpy().flat[0] if isinstance(condition, Tensor) else data)

    def reshape(self, tensor: Tensor | None, shape: Shape | None) -> Tensor | None:
        return tensor and replace(tensor, shape=shape.shape if shape else None)

    def copy(self, value: Any) -> Any:
        return value

    ensure_zero_offset = copy

    def to_device(self, tensor: Tensor | None, device_type: int, *_: Any) -> Tensor | None:
        if tensor is None:
            return None
        source = tensor.contents.source if tensor.whole else None
        return self._memory.tensor(tensor.dtype, tensor.shape, source, device_type == CPU)

    def make_tuple(self, *fields: Any) -> tuple[Any, ...]:
        return fields

    def tuple_getitem(self, fields: Any, index: int | None) -> Any:
        return fields[index] if isinstance(fields, tuple) and index is not None else None

    def make_closure(self, function: Closure | None, *captured: Any) -> Closure | None:
        return function and Closure(function.name, (*captured, *function.captured))

    def paged_attention_kv_cache_create(self, *arguments: Any) -> None:
        self.caches.append(arguments)

    def _view(self, tensor: Any, shape: Any, dtype: str, offset: int | None) -> Tensor | None:
        if tensor is None or offset is None:
            return None
        extents = shape.shape if shape else None
        return Tensor(dtype, extents, tensor.contents, tensor.offset + offset, whole=False)

    def _compute(self, name: str, arguments: Sequence[Any]) -> Any:
        """Run one of TVM's Python functions, whose result has the shape that data gives."""
        values = [self._memory.data(argument) for argument in arguments]
        if any(value is None for value in values):
            return None
        return self._memory.constant(global_func(name)(*values))
