"""Keeps the Build of each compiled library, for as long as the library lives."""

from typing import Any

from ..tvm_glue.abi import handle
from ..tvm_glue.build_patches import build_patches
from ..tvm_glue.runtime_modules import LIBRARY_KINDS, import_tree
from ..tvm_glue.watched_vm import WeakHandle
from .build import Build

_known: dict[int, tuple[WeakHandle, Build]] = {}


def remember(library: Any, build: Build) -> None:
    forget_abandoned()
    _known[handle(library)] = (WeakHandle(library), build)


def forget_abandoned() -> None:
    for address, (library, _) in list(_known.items()):
        if library.abandoned:
            _known.pop(address, None)


def forget_all() -> None:
    _known.clear()


def library_of(build: Build) -> Any:
    """A runnable library that was made from `build`; None if there is none any more."""
    libraries = (library.get() for library, known in list(_known.values()) if known is build)
    return next((library for library in libraries if library.kind in LIBRARY_KINDS), None)


def builds_of(module: Any) -> list[Build]:
    """The builds behind a library, an executable or a VM."""
    found = (_known.get(handle(part)) for part in import_tree(module))
    return [entry[1] for entry in found if entry]


def _remember_reloaded(original: Any, runnable: Any) -> None:
    for build in [] if builds_of(runnable) else builds_of(original)[:1]:
        for part in import_tree(runnable):
            if part.kind == "library":
                remember(part, build)


SAVE_BUILDS = build_patches(
    lambda library, functions, target: remember(library, Build.of(functions, target)),
    _remember_reloaded,
)
"""While it is held, every build is remembered."""
