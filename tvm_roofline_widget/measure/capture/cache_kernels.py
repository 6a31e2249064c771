"""Has a paged KV cache call its kernels through relays, so that they become rows of their own."""

import functools
import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import tvm_ffi

from ...tvm_glue.closures import callee_of, runs_compiled_code
from ...tvm_glue.kv_cache import cache_patch, with_kernels
from ...tvm_glue.logged_call import left_out
from ...tvm_glue.relay import relayed
from ...tvm_glue.tensors import on_cpu
from .build import Build
from .saved_builds import builds_of

_builds: weakref.WeakValueDictionary[int, Build] = weakref.WeakValueDictionary()
_numbers = itertools.count(1)


def builds_numbered(library: int) -> list[Build]:
    """That of a relayed call. The cache may be from another library than the VM that uses it."""
    build = _builds.get(library)
    return [] if build is None else [build]


def _number_of(build: Build) -> int:
    known = (number for number, other in list(_builds.items()) if other is build)
    _builds[number := next(known, None) or next(_numbers)] = build
    return number


def _names(library: Any) -> list[str]:
    return [name for build in builds_of(library) for name in build.functions]


def _relay(value: Any, role: str, *, on_gpu: bool) -> Any:
    if not isinstance(value, tvm_ffi.Function):
        return value
    callee = callee_of(value, _names) if runs_compiled_code(value) else None
    builds = builds_of(callee.runnable.module) if callee else []
    if callee and not callee.runnable.is_vm:  # A handle of the user's would be logged twice.
        value = callee.runnable.private_kernel(callee.name)
    if callee is None or not builds:
        return relayed(value, f"kv_cache_{role}", 0, on_gpu=on_gpu)
    return relayed(value, callee.name, _number_of(builds[0]), on_gpu=on_gpu)


def _with_relays(arguments: Sequence[Any]) -> Sequence[Any]:
    with left_out():
        try:
            on_gpu = not all(on_cpu(a) for a in arguments if isinstance(a, tvm_ffi.Tensor))
            return with_kernels(arguments, functools.partial(_relay, on_gpu=on_gpu))
        except Exception:  # The user still gets a cache, and a report says what it lacks.
            return arguments


SEE_CACHES = cache_patch(_with_relays)
