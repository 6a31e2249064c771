"""TVM's paged KV cache: a C++ object that is handed its kernels when it is made."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tvm_ffi

from ..core.rows import Tokens
from .abi import type_index
from .patches import SharedContext

CREATE = "vm.builtin.paged_attention_kv_cache_create"
_TYPE_KEY = "relax.vm.PagedAttentionKVCache"
_ROLES = """append append_mla prefill_ragged prefill decode prefill_sliding_window
    decode_sliding_window prefill_tree_paged prefill_tree prefill_mla merge_state split_rotary
    copy_page debug_get_kv compact"""
KERNEL_ROLES = dict(enumerate(_ROLES.split(), 13))
"""What the kernels among the arguments of CREATE are for, by position."""


def with_kernels(arguments: Sequence[Any], change: Callable[[Any, str], Any]) -> list[Any]:
    """The arguments of CREATE, with `change(value, role)` for each that may be a kernel."""
    changed = list(arguments)
    for at, role in KERNEL_ROLES.items():
        if at < len(changed) and isinstance(value := changed[at], tuple | tvm_ffi.Array):
            changed[at] = [change(item, role) for item in value]
        elif at < len(changed):
            changed[at] = change(value, role)
    return changed


def cache_patch(change: Callable[[Sequence[Any]], Sequence[Any]]) -> SharedContext:
    """While it is held, a new VM makes its caches from the arguments that `change` gives."""

    @contextlib.contextmanager
    def applied() -> Iterator[None]:
        create = tvm_ffi.get_global_func(CREATE, allow_missing=True)
        if create is None:
            yield
            return
        tvm_ffi.register_global_func(CREATE, lambda *given: create(*change(given)), override=True)
        try:
            yield
        finally:
            tvm_ffi.register_global_func(CREATE, create, override=True)

    return SharedContext(applied)


def tokens_of(arguments: Sequence[Any]) -> Tokens | None:
    """Of a run that has just used the cache among its arguments, so that asking changes nothing."""
    for value in arguments:
        if isinstance(value, tvm_ffi.Object) and type_index(value) == _cache_type():
            positions = builtin("attention_kv_cache_get_query_positions")(value)
            count = int(positions.shape[0])
            return Tokens(count, int(positions.numpy().max()) + 1 if count else None)
    return None


@functools.cache
def _cache_type() -> int | None:
    index: int | None = tvm_ffi.core._object_type_key_to_index(_TYPE_KEY)
    return index


@functools.cache
def builtin(name: str) -> Any:
    return tvm_ffi.get_global_func(f"vm.builtin.{name}")
