"""A compiled module as a shared library with a stamp in it, and the file of one that is loaded."""

import ctypes
import os
import shutil
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tvm_ffi

from ..core.writing import scratch_folder
from . import abi
from .callees import code_address
from .runtime_modules import export_library, import_tree, raw_function, require_room_for

_ELF_64_LITTLE, _ELF_HEADER = b"\x7fELF\x02\x01", struct.Struct("<40xQ10xHH")
_STAMP = "tvm_roofline_stamp"
# A packed function that returns the address of the text, as an integer.
_SOURCE = """#include <stdint.h>
#ifdef __cplusplus
extern "C"
#endif
__attribute__((visibility("default")))
int __tvm_ffi_{name}(void* self, void* args, int32_t count, void* result) {{
  ((int32_t*)result)[0] = {integer};
  ((int32_t*)result)[1] = 0;
  ((int64_t*)result)[1] = (int64_t)(uintptr_t)"{text}";
  return 0;
}}
"""


class _SymbolInfo(ctypes.Structure):
    """Dl_info."""

    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("symbol", ctypes.c_char_p),
        ("start", ctypes.c_void_p),
    )


def write_stamped(module: Any, file: Path, stamp: str, options: Mapping[str, Any]) -> None:
    """Call `export_library` with those options, and link in a stamp of letters and digits."""
    with scratch_folder() as folder:
        require_room_for(module, folder)
        source = folder / "stamp.c"
        source.write_text(_SOURCE.format(name=_STAMP, integer=abi.INT, text=stamp), "ascii")
        addons = [*(options.get("addons") or ()), str(source)]
        export_library(module, file, **{**options, "addons": addons})


def loaded_part(module: Any) -> Any:
    """The part of a module that is machine code from a file; None if it has none."""
    return next((part for part in import_tree(module) if part.kind == "library"), None)


def stamp_of(library: Any) -> str | None:
    function = raw_function(library, _STAMP)
    return None if function is None else ctypes.string_at(function()).decode()


def file_of(library: Any, kernel: str | None = None) -> Path | None:
    """Where a library was loaded from: known from its stamp, or from the name of a kernel."""
    function = raw_function(library, kernel or _STAMP)
    if function is None or os.name != "posix":
        return None
    return place_of(code_address(function) if kernel else function())[0]


def place_of(address: int) -> tuple[Path | None, str | None]:
    """The loaded file that holds an address, and the exported symbol that does."""
    info = _SymbolInfo()
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(info))
    file = Path(os.fsdecode(info.file)) if info.file else None
    return file, os.fsdecode(info.symbol) if info.symbol else None


def load_copy(file: Path) -> Any:
    """The module as the file has it now, which is unloaded when it is let go.

    TVM keeps what it has loaded, and the system then gives that old code for the same path.
    """
    with scratch_folder() as folder:
        copy = shutil.copyfile(file, folder / f"library{file.suffix.lower()}")
        if _is_cut_short(copy):
            raise ValueError("the file is cut short. Copy it again")
        return tvm_ffi.load_module(copy, keep_module_alive=False)


def _is_cut_short(file: Path) -> bool:
    """Whether an ELF file ends before its table of sections. Loading it would end the process."""
    with file.open("rb") as stream:
        head = stream.read(_ELF_HEADER.size)
    if len(head) < _ELF_HEADER.size or not head.startswith(_ELF_64_LITTLE):
        return False
    start, size, sections = _ELF_HEADER.unpack(head)
    return bool(file.stat().st_size < start + size * sections)
