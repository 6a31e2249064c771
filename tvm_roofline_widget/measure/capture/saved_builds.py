"""The Build of each library: saved as it was compiled, or in the file that was exported with it."""

import json
from pathlib import Path
from typing import Any

import tvm

from ...core.errors import RooflineError, tvm_errors
from ...models.layers.tracing import TRACE_LAYERS
from ...models.tir_file import ExportedTir, read_tir, tir_path
from ...tvm_glue import saved_tir
from ...tvm_glue.abi import twin
from ...tvm_glue.ir_text import from_text, to_text
from ...tvm_glue.patches import all_of
from ...tvm_glue.provenance import BUILDS
from ...tvm_glue.runtime_modules import import_tree
from ...tvm_glue.shared_library import file_of, stamp_of
from .build import Build

_TIMES_ONLY = "Its kernels have times but no counts."
_OLD_CODE = (
    "If this process had loaded the path before it was exported again, `load_module` gave it the "
    "old code: restart, or use another name."
)


def remember(library: Any, build: Build) -> None:
    BUILDS.forget_abandoned()
    BUILDS.set(twin(library), build)


def builds_of(module: Any) -> list[Build]:
    """The builds behind a library, an executable or a VM. An exported one's is read here."""
    for part in import_tree(module):
        if not BUILDS.get(part) and (build := found_build(part)):
            remember(part, build)
    return list(filter(None, map(BUILDS.get, import_tree(module))))


def _remember_reloaded(original: Any, runnable: Any) -> None:
    for build in [] if builds_of(runnable) else builds_of(original)[:1]:
        for part in import_tree(runnable):
            if part.kind == "library":
                remember(part, build)


def _remember_sites(executable: Any, lowered: Any) -> None:
    if not builds_of(executable):  # It has no kernels, and may call externs.
        remember(executable, _without_tir(None))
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


def exported_tir(build: Build) -> ExportedTir:
    kernels = {
        name: to_text([func, build.lowered[name], *build.earlier.get(name, ())])
        for name, func in sorted(build.functions.items())
    }
    return ExportedTir(
        tvm=tvm.__version__,
        target=str(build.target),
        kernels=kernels,
        signatures={name: to_text(func) for name, func in sorted(build.signatures.items())},
        sites=dict(sorted(build.sites.items())),
        wants_import=build.wants_import,
    )


def exported_build(library: Any, file: Path) -> Build:
    """Read the Build of a loaded library. It has no functions if this TVM finds no TIR to read.

    A file beside it that is not its own is an error.
    """
    stamp, beside = stamp_of(library), tir_path(file)
    if not beside.exists():
        missing = (
            f"The TIR of {str(file)!r} is missing. {_TIMES_ONLY} Put the file that was exported "
            f"with it at {str(beside)!r}, or export it again."
        )
        return _without_tir(missing if stamp else None)
    tir = read_tir(file, stamp)
    with tvm_errors(f"TVM {tvm.__version__} cannot read the target in {str(beside)!r}"):
        build = Build({}, {}, tvm.target.Target(json.loads(tir["target"])), sites=tir["sites"])
    # Another release may read the same text as other IR, and not notice.
    if tir["tvm"].split(".")[:2] != tvm.__version__.split(".")[:2]:
        build.why_no_tir = (
            f"{str(file)!r} was exported under TVM {tir['tvm']}, whose TIR this TVM "
            f"({tvm.__version__}) cannot read. {_TIMES_ONLY} Profile it under that release, or "
            "export it again under this one."
        )
        return build
    forms = {name: tuple(from_text(text)) for name, text in tir["kernels"].items()}
    build.functions = {name: own[0] for name, own in forms.items()}
    build.lowered = {name: own[1] for name, own in forms.items()}
    build.earlier = {name: own[2:] for name, own in forms.items()}
    build.signatures = {name: from_text(text) for name, text in tir["signatures"].items()}
    build.wants_import = tir["wants_import"]
    return build


def found_build(library: Any, kernel: str | None = None) -> Build | None:
    """Find the Build of a library that the user loaded, whose calls must go on whatever is wrong.

    One that `export` did not write is found only by the name of a `kernel`.
    """
    try:
        with tvm_errors("Looking for a library's TIR failed"):
            file = file_of(library, kernel) if library.kind == "library" else None
            return None if file is None else exported_build(library, file)
    except RooflineError as error:
        return _without_tir(f"{error} {_OLD_CODE}")


def _without_tir(why: str | None) -> Build:
    return Build({}, {}, tvm.target.Target("llvm"), why_no_tir=why)
