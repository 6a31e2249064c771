"""Finds the compiled functions that a cell uses but did not fetch, whose calls we cannot see."""

from collections.abc import Iterable, Iterator, Mapping
from types import FunctionType
from typing import Any

import tvm_ffi

from ..tvm_glue.call_patches import WatchedFunction
from ..tvm_glue.watched_vm import is_vm_function
from .cell import names_in

_LARGEST_CONTAINER = 1000


def earlier_handles(names: Iterable[str], namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `names` that hold such handles, also through the user's own functions."""
    found = {}
    waiting, seen = list(names), set()
    while waiting:
        name = waiting.pop()
        if name in seen or name not in namespace:
            continue
        seen.add(name)
        value = namespace[name]
        if any(_unwatched(value)):
            found[name] = value
        elif isinstance(value, FunctionType) and value.__globals__ is namespace:
            waiting += names_in(value.__code__)
    return found


def warnings_for(
    handles: Mapping[str, Any], namespace: Mapping[str, Any], vms_were_seen: bool
) -> Iterator[str]:
    """After the cell, which may have fetched some of them anew."""
    for name, value in handles.items():
        of_vms = (isinstance(h, FunctionType) or is_vm_function(h) for h in _unwatched(value))
        if namespace.get(name) is value and any(not (vms_were_seen and vm) for vm in of_vms):
            yield (
                f"`{name}` holds a compiled function that was fetched in an earlier cell, so its "
                f'calls cannot be seen. Fetch it in this cell, as in `{name} = lib["main"]`.'
            )


def _unwatched(value: Any) -> Iterator[Any]:
    values = [value]
    if type(value) in (list, tuple, dict) and len(value) <= _LARGEST_CONTAINER:
        values = list(value.values() if isinstance(value, dict) else value)
    for item in values:
        if isinstance(item, FunctionType):
            if item.__qualname__.endswith("time_evaluator.<locals>.evaluator"):
                yield item
        elif isinstance(item, tvm_ffi.Function) and not isinstance(item, WatchedFunction):
            yield item
