"""Refuses a TVM that we would misread, or that would crash the process."""

from __future__ import annotations

import importlib
from importlib import metadata

from packaging.version import InvalidVersion, Version

from ..base.errors import RooflineError

_TVM_RELEASES = ((0, 26), (0, 27))
_INSTALL = 'pip install "apache-tvm>=0.26,<0.28" "apache-tvm-ffi>=0.1.14.post0,<0.1.15"'


def require_tvm() -> None:
    """Import TVM, or raise an error that says which versions to install."""
    # Both are judged before the import where possible: a bad pair may not survive it.
    _check_tvm(installed_version("apache-tvm"))
    _check_ffi(installed_version("apache-tvm-ffi"))
    try:
        tvm, ffi = importlib.import_module("tvm"), importlib.import_module("tvm_ffi")
    except (ImportError, OSError, RuntimeError) as error:
        raise _refusal(f"TVM cannot be imported ({error})") from error
    _check_tvm(tvm.__version__)
    _check_ffi(ffi.__version__)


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


def _check_tvm(version: str | None) -> None:
    release = _release(version)
    if release and release[:2] not in _TVM_RELEASES:
        raise _refusal(f"TVM {version} is not supported: we read the IR of 0.26 and 0.27 only")


def _check_ffi(version: str | None) -> None:
    release = _release(version)
    if release and release >= (0, 1, 15):
        raise _refusal(f"apache-tvm-ffi {version} makes TVM crash when it serialises IR")
    if release and release < (0, 1, 14):
        raise _refusal(f"apache-tvm-ffi {version} is too old")


def _refusal(cause: str) -> RooflineError:
    return RooflineError(f"{cause}. Run `{_INSTALL}`, then restart Python.")
