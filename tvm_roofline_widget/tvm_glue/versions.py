"""Refuses a TVM that we would misread, or that would crash the process."""

import importlib
from importlib import metadata

from packaging.version import InvalidVersion, Version

from ..base.errors import RooflineError

_TVM_RELEASES = ((0, 26), (0, 27))
_INSTALL = 'pip install "apache-tvm>=0.26,<0.28" "apache-tvm-ffi>=0.1.14.post0,<0.1.15"'
_FIX = f"Run `{_INSTALL}`, then restart Python."


def require_tvm() -> None:
    """Import TVM, or raise an error that says which versions to install."""
    # Both are judged before the import where possible: a bad pair may not survive it.
    _check(installed_version("apache-tvm"), installed_version("apache-tvm-ffi"))
    try:
        tvm, ffi = importlib.import_module("tvm"), importlib.import_module("tvm_ffi")
    except (ImportError, OSError, RuntimeError) as error:
        raise RooflineError(f"TVM cannot be imported ({error}). {_FIX}") from error
    _check(tvm.__version__, ffi.__version__)


def _check(tvm: str | None, ffi: str | None) -> None:
    if (release := _release(tvm)) and release[:2] not in _TVM_RELEASES:
        raise RooflineError(f"TVM {tvm} is not supported, only 0.26 and 0.27 are. {_FIX}")
    if (release := _release(ffi)) and release[:3] != (0, 1, 14):
        cause = "is too old" if release < (0, 1, 14) else "makes TVM crash when it serialises IR"
        raise RooflineError(f"apache-tvm-ffi {ffi} {cause}. {_FIX}")


def installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _release(version: str | None) -> tuple[int, ...] | None:
    try:
        return Version(version).release if version else None
    except InvalidVersion:
        return None
