"""Keeps a library's machine code as text, which TVM loads again with no linker and no codegen.

That text is a module of LLVM IR. It holds the assembly, and for each function a stub that calls it.
"""

import contextlib
import importlib
import platform
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tvm_ffi

from .patches import Patches
from .runtime_modules import load_llvm

Remembered = Callable[[str, Callable[[], str]], str]
"""Gives the text that it has under a key, or else keeps what the function gives."""

FEWEST_FUNCTIONS = 10
"""A smaller library is generated too soon to be worth keeping."""
_DROPPED = re.compile(r"\t\.(loc|file|cfi_\w+|globl|weak|hidden|type|size|addrsig\w*)\b")
_CONTEXT = re.compile(r"^@(__TVM\w+|__tvm_ffi_\w+) = .* global ptr null.*", re.M)
_EXPORTED = re.compile(r"^define dllexport [^@]*@(__tvm_ffi_\w+)\(", re.M)
_PACKED = "(ptr %self, ptr %args, i32 %count, ptr %result)"

_thread = threading.local()
_PATCHES = Patches()


def can_assemble() -> bool:
    return sys.platform == "linux" and platform.machine() == "x86_64"


@contextlib.contextmanager
def reusing_code(remembered: Remembered | None) -> Iterator[None]:
    """This thread's builds for a CPU take their machine code from there, if it is given."""
    with _PATCHES.held():
        _thread.remembered = remembered
        try:
            yield
        finally:
            del _thread.remembered


@_PATCHES.around(importlib.import_module("tvm.tirx.build"), "codegen_build")
def _generate(original: Any, module: Any, target: Any) -> Any:
    remembered, names = getattr(_thread, "remembered", None), module.get_global_vars()
    plain = all(re.fullmatch(r"\w+", var.name_hint, re.ASCII) for var in names)
    worth = len(names) >= FEWEST_FUNCTIONS and target.kind.name == "llvm"
    if not (remembered and worth and plain and can_assemble()):
        return original(module, target)
    key = f"{tvm_ffi.structural_hash(module, True)} {target}"
    return load_llvm(remembered(key, lambda: _assembled(original(module, target))))


def _assembled(library: Any) -> str:
    code, text = str(library.inspect_source()), str(library.inspect_source("asm")).splitlines()
    exported, pointers = _EXPORTED.findall(code), context_pointers(code)
    labels = {f"{name}:": f"code.{name}:" for name in exported}
    lines = (labels.get(line, line) for _, line in own_lines(text, pointers))
    stubs = (
        f"declare hidden i32 @code.{name}{_PACKED}\ndefine i32 @{name}{_PACKED} {{\n"
        f"  %status = tail call i32 @code.{name}{_PACKED}\n  ret i32 %status\n}}"
        for name in exported
    )
    return "\n".join([holding(lines, code, pointers.values()), *stubs])


def context_pointers(code: str) -> dict[str, str]:
    """By name, the definitions of the pointers that TVM fills in when it loads some LLVM IR."""
    return {found[1]: found[0] for found in _CONTEXT.finditer(code)}


def own_lines(text: Iterable[str], pointers: Iterable[str]) -> Iterator[tuple[int, str]]:
    """The numbered lines of some assembly, fit to stand in another module that has the pointers."""
    labels, is_debug = {f"{name}:" for name in pointers}, False
    for at, line in enumerate(text):
        is_debug = ".debug_" in line if line.startswith("\t.section") else is_debug
        if not (is_debug or _DROPPED.match(line) or line in labels):
            yield at, line if line.startswith("\t.asci") else line.replace(".L", ".Lkernel.")


def holding(lines: Iterable[str], code: str, definitions: Iterable[str]) -> str:
    """The start of a module of LLVM IR with that assembly, for the target of the IR `code`."""
    assembly = escaped("\n".join([*lines, "\t.text"]))
    target = re.findall(r'^!\d+ = (!\{i32 2, !"tvm_target".*)', code, re.M)[0]
    head = re.findall(r"^target .*", code, re.M)
    flags = ["!llvm.module.flags = !{!0}", f"!0 = {target}"]
    return "\n".join([*head, f'module asm "{assembly}"', *definitions, *flags])


def escaped(text: str) -> str:
    """Text as a string of LLVM IR holds it."""
    return text.replace("\\", "\\5c").replace('"', "\\22")
