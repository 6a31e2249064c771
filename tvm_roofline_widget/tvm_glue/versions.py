"""Which TVM this is: one that we tested, one to warn of, or one too old to work with."""

import contextlib
import functools
import importlib
import importlib.util
import warnings
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.version import InvalidVersion, Version

from ..core.errors import RooflineError

_TVM_RELEASES = ((0, 26), (0, 27))
_OLDEST_FFI, _NEWEST_FFI = (0, 1, 14), (0, 1, 16)
_INSTALL = 'pip install "apache-tvm>=0.26,<0.28" "apache-tvm-ffi>=0.1.14.post0,<0.1.15"'
_FIX = f"Run `{_INSTALL}`, then restart Python."


@functools.cache
def require_tvm() -> None:
    """Import TVM and make it fit for use, or raise an error that says which versions to install."""
    # Both are judged before the import: a bad pair may not survive it.
    tvm, ffi = _wheel_version("apache-tvm", "tvm"), _wheel_version("apache-tvm-ffi", "tvm_ffi")
    if (release := _release(tvm)) and release < _TVM_RELEASES[0]:
        raise RooflineError(f"TVM {tvm} is not supported: it is older than 0.26. {_FIX}")
    if (release := _release(ffi)) and release < _OLDEST_FFI:
        raise RooflineError(f"apache-tvm-ffi {ffi} is too old. {_FIX}")
    try:
        importlib.import_module("tvm")
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        raise RooflineError(f"TVM cannot be imported ({error}). {_FIX}") from error
    with lacks_named():
        for part in ("tirx", "s_tir", "relax"):
            importlib.import_module(f"tvm.{part}")
        from .cuda_libraries import use_cuda_wheels
        from .provenance import AT_UNLOAD
        from .type_hash import mend_type_hash

        mend_type_hash()
        use_cuda_wheels()
        AT_UNLOAD.add(require_tvm.cache_clear)
    if note := untested_note():
        warnings.warn(note, stacklevel=1)


@functools.cache
def untested_note() -> str | None:
    """A warning, unless TVM and its ffi are releases that we tested."""
    tvm, ffi = (importlib.import_module(name).__version__ for name in ("tvm", "tvm_ffi"))
    if _wheel_version("apache-tvm", "tvm") is None:
        which = f"TVM {tvm} was built from source"
    elif _release(tvm)[:2] not in _TVM_RELEASES:
        which = f"TVM {tvm} is newer than 0.27"
    elif _release(ffi) > _NEWEST_FFI:
        which = f"apache-tvm-ffi {ffi} is newer than 0.1.16"
    else:
        return None
    return (
        f"{which}, so tvm_roofline_widget was not tested with it. What it assumes of TVM's insides "
        "is checked at first use, and a step whose check fails is refused or reported. Hold the "
        "counts of one kernel against its shapes before you rely on the others."
    )


@contextlib.contextmanager
def lacks_named() -> Iterator[None]:
    """Name what an untested TVM lacks, if importing our code in the block fails."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        if untested_note() is None:
            raise
        version = importlib.import_module("tvm").__version__
        raise RooflineError(
            f"TVM {version} lacks something that we use: {error}. {_FIX}"
        ) from error


def installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _wheel_version(distribution: str, package: str) -> str | None:
    """The version of the package that Python would import; None unless it is from an index."""
    spec, found = importlib.util.find_spec(package), metadata.distributions(name=distribution)
    wheel = next(iter(found), None)
    if wheel is None or spec is None or spec.origin is None or wheel.read_text("direct_url.json"):
        return None
    imported = Path(str(wheel.locate_file(package))).resolve() == Path(spec.origin).parent.resolve()
    from_source = ".dev" in wheel.version or "+" in wheel.version
    return wheel.version if imported and not from_source else None


def _release(version: str | None) -> tuple[int, ...]:
    try:
        return Version(version).release if version else ()
    except InvalidVersion:
        return ()
