"""Writes a file whole or not at all, and makes temporary folders."""

import contextlib
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from pathlib import Path

from .errors import RooflineError

StrPath = str | os.PathLike[str]


def write_text(file: StrPath, text: str) -> None:
    """Replace `file` by `text` in UTF-8. On any failure an existing file stays as it was."""
    data = text.encode()
    with _write_errors(file):
        given = Path(file).expanduser()
        if given.exists() and not given.is_file():
            given.write_bytes(data)  # a pipe or a device, which renaming would destroy
            return
    with replacing(file) as draft, draft.open("wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())


@contextlib.contextmanager
def replacing(file: StrPath) -> Iterator[Path]:
    """An empty file to write in the block, which takes the place of `file` if that succeeds."""
    with _write_errors(file):
        path = Path(file).expanduser().resolve()
        draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            draft.touch(exist_ok=False)
            yield draft
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _write_errors(file: StrPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RooflineError(
            f"Cannot write {os.fspath(file)!r}: {error.strerror or error}. "
            "Name a file in a folder that exists and that you can write to."
        ) from error


def require_folder(file: StrPath | None) -> None:
    """Refuse a file whose folder is missing, before long work whose result would be lost."""
    if file is None:
        return
    path = Path(os.path.realpath(os.path.expanduser(file)))  # noqa: PTH111 (as in `_identity`)
    if path.is_dir() or not path.parent.is_dir():
        raise RooflineError(
            f"Cannot write {os.fspath(file)!r}. Name a file in a folder that exists."
        )


def require_distinct(inputs: Iterable[StrPath], outputs: Mapping[str, StrPath | None]) -> None:
    """Refuse an output, named by its flag, that would replace an input or another output."""
    taken = {_identity(file): f"the input {os.fspath(file)!r}" for file in inputs}
    for flag, file in outputs.items():
        if file is None or (identity := _identity(file)) is None:
            continue
        if identity in taken:
            raise RooflineError(
                f"{flag} {os.fspath(file)!r} would replace {taken[identity]}. Name another file."
            )
        taken[identity] = f"the output of {flag}"


def _identity(file: StrPath) -> Hashable:
    """Return a key that all names of one file share, or None for a pipe or a device."""
    path = os.path.expanduser(file)  # noqa: PTH111 (that of Path raises for an unknown user)
    real = os.path.realpath(path)  # As in writing, "missing/../a" is "a".
    for name in (path, real):
        with contextlib.suppress(OSError):
            found = Path(name).stat()
            return (found.st_dev, found.st_ino) if stat.S_ISREG(found.st_mode) else None
    return os.path.normcase(real)


def write_each(outputs: Iterable[tuple[str | None, Callable[[str], None]]]) -> list[str]:
    """Write each file that is named, even if another fails. Returns the errors."""
    errors = []
    for file, write in outputs:
        try:
            if file is not None:
                write(file)
        except RooflineError as error:
            errors.append(str(error))
    return errors


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder for the block, in which a failure to write is a RooflineError."""
    try:
        with tempfile.TemporaryDirectory(prefix="tvm-roofline-") as name:
            yield Path(name)
    except ConnectionError:
        raise
    except OSError as error:
        raise RooflineError(
            f"Cannot write to the temporary folder ({tempfile.tempdir or 'there is none'}): "
            f"{error.strerror or error}. Make room there, or name another in TMPDIR."
        ) from error


def require_room(folder: Path, nbytes: int) -> None:
    """Raise the OSError that writing a file of that size would."""
    with tempfile.TemporaryFile(dir=folder) as probe:
        probe.write(bytes(nbytes))
