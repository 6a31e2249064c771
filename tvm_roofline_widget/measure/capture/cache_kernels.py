"""Has a paged KV cache call its kernels through relays, so that they become rows of their own."""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import tvm_ffi

from ...tvm_glue.callees import callee_of
from ...tvm_glue.kv_cache import cache_patch, relayed, with_kernels
from ...tvm_glue.logged_call import left_out
from ...tvm_glue.tensors import on_cpu
from .build import Build
from .saved_builds import builds_of

_numbers: weakref.WeakKeyDictionary[Build, int] = weakref.WeakKeyDictionary()
_counter = itertools.count(1)


def builds_numbered(library: int) -> list[Build]:
    """The build of a relayed call. A cache may be from another library than the VM that uses it."""
    return [build for build, number in _numbers.copy().items() if number == library]


def _names(library: Any) -> list[str]:
    return [name for build in builds_of(library) for name in build.functions]


def _relay(value: Any, role: str, *, on_gpu: bool) -> Any:
    if not isinstance(value, tvm_ffi.Function):
        return value
    callee = callee_of(value, _names)
    builds = builds_of(callee.runnable.module) if callee else []
    if callee and not callee.runnable.is_vm:  # A handle of the user's would be logged twice.
        value = callee.runnable.private_kernel(callee.name)
    if callee is None or not builds:
        return relayed(value, f"kv_cache_{role}", 0, on_gpu=on_gpu)
    return relayed(
        value, callee.name, _numbers.setdefault(builds[0], next(_counter)), on_gpu=on_gpu
    )


def _with_relays(arguments: Sequence[Any]) -> Sequence[Any]:
    # Whatever fails, the user gets a cache, and a report says what it lacks.
    with left_out(), contextlib.suppress(Exception):
        on_gpu = not all(on_cpu(a) for a in arguments if isinstance(a, tvm_ffi.Tensor))
        return with_kernels(arguments, functools.partial(_relay, on_gpu=on_gpu))
    return arguments


SEE_CACHES = cache_patch(_with_relays)
