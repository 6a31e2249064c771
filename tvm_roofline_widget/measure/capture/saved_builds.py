"""The Build of each compiled library, kept for as long as the library lives."""

from typing import Any

import tvm

from ...models.layers.origins import forget_unused
from ...models.layers.tracing import TRACE_LAYERS
from ...tvm_glue import saved_tir
from ...tvm_glue.abi import handle
from ...tvm_glue.patches import all_of
from ...tvm_glue.runtime_modules import import_tree
from ...tvm_glue.unscheduled import forget_forms
from ...tvm_glue.watched_vm import WeakHandle
from .build import Build
from .exported import found_build

_known: dict[int, tuple[WeakHandle, Build]] = {}


def remember(library: Any, build: Build) -> None:
    _forget_libraries()
    _known[handle(library)] = (WeakHandle(library), build)


def forget_abandoned() -> None:
    _forget_libraries()
    forget_unused()


def _forget_libraries() -> None:
    for address, (library, _) in list(_known.items()):
        if library.abandoned:
            _known.pop(address, None)


def forget_all() -> None:
    _known.clear()
    forget_forms()
    forget_unused()


def builds_of(module: Any) -> list[Build]:
    """The builds behind a library, an executable or a VM. An exported one's is read here."""
    for part in import_tree(module):
        if handle(part) not in _known and (build := found_build(part)):
            remember(part, build)
    found = (_known.get(handle(part)) for part in import_tree(module))
    return [entry[1] for entry in found if entry]


def _remember_reloaded(original: Any, runnable: Any) -> None:
    for build in [] if builds_of(runnable) else builds_of(original)[:1]:
        for part in import_tree(runnable):
            if part.kind == "library":
                remember(part, build)


def _remember_sites(executable: Any, lowered: Any) -> None:
    if not builds_of(executable):  # It has no kernels, and may call externs.
        remember(executable, Build({}, {}, tvm.target.Target("llvm")))
    builds_of(executable)[0].called_by(lowered)


SAVE_BUILDS = all_of(
    saved_tir.build_patches(
        lambda library, functions, target: remember(library, Build.of(functions, target)),
        _remember_sites,
        _remember_reloaded,
    ),
    TRACE_LAYERS,
)
"""While it is held, every build is remembered, with its layers."""
