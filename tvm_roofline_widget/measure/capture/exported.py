"""A Build on its way into the file beside its library, and out of it."""

import json
from pathlib import Path
from typing import Any

import tvm

from ...core.errors import RooflineError, tvm_errors
from ...models.tir_file import ExportedTir, read_tir, tir_path
from ...tvm_glue.ir_text import from_text, to_text
from ...tvm_glue.shared_library import file_of, stamp_of
from .build import Build

_TIMES_ONLY = "Its kernels have times but no counts."
_OLD_CODE = (
    "If this process had loaded the path before it was exported again, `load_module` gave it the "
    "old code: restart, or use another name."
)


def exported_tir(build: Build) -> ExportedTir:
    kernels = {
        name: to_text([func, build.lowered[name], *build.earlier.get(name, ())])
        for name, func in sorted(build.functions.items())
    }
    signatures = {name: to_text(func) for name, func in sorted(build.signatures.items())}
    sites = dict(sorted(build.sites.items()))
    return ExportedTir(
        tvm.__version__, str(build.target), kernels, signatures, sites, build.wants_import
    )


def exported_build(library: Any, file: Path) -> Build:
    """That of a loaded library. It has no functions if there is no TIR that this TVM reads.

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
        build = Build({}, {}, tvm.target.Target(json.loads(tir.target)), sites=tir.sites)
    # Another release may read the same text as other IR, and not notice.
    if tir.tvm.split(".")[:2] != tvm.__version__.split(".")[:2]:
        build.why_no_tir = (
            f"{str(file)!r} was exported under TVM {tir.tvm}, whose TIR this TVM "
            f"({tvm.__version__}) cannot read. {_TIMES_ONLY} Profile it under that release, or "
            "export it again under this one."
        )
        return build
    forms = {name: tuple(from_text(text)) for name, text in tir.kernels.items()}
    build.functions = {name: own[0] for name, own in forms.items()}
    build.lowered = {name: own[1] for name, own in forms.items()}
    build.earlier = {name: own[2:] for name, own in forms.items()}
    build.signatures = {name: from_text(text) for name, text in tir.signatures.items()}
    build.wants_import = tir.wants_import
    return build


def found_build(library: Any, kernel: str | None = None) -> Build | None:
    """The same for a library that the user loaded, whose calls must go on whatever is wrong.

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
