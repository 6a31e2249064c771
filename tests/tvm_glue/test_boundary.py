"""Every patch of TVM, and every use of its private names, is in `tvm_glue`."""

import ast
from pathlib import Path

import pytest

import tvm_roofline_widget

pytestmark = pytest.mark.latest_only
PACKAGE = Path(tvm_roofline_widget.__file__).parent
WITHOUT_TVM = ("core", "report", "view", "magic")
"""These hold none of TVM's objects, and use the private names of other libraries."""
PATCHING = {"Patches", "around", "global_function", "setattr", "delattr"}
BY_NAME = {"get_global_func", "register_global_func", "register_func", "register_tir_pipeline"}
PYTHONS = {"_asdict", "_replace", "_fields", "_field_defaults", "_make", "_popen", "_exit"}


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "name", "")


def root_of(node):
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return getattr(node, "id", None)


def defined_in(tree):
    for node in ast.walk(tree):
        is_stored = isinstance(getattr(node, "ctx", None), ast.Store)
        if is_stored or isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield name_of(node)


def is_private(name):
    if name.startswith("__"):
        return "tvm" in name or "handle" in name or "extern_c" in name
    return name.startswith("_") and name not in PYTHONS


def offences(tree, ours):
    """The line and the text of each. `ours` are the names that the package defines."""
    tvms = set()
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            parts = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
            if parts[0] in ("tvm", "tvm_ffi") and not getattr(node, "level", 0):
                tvms.add(alias.asname or alias.name.split(".")[0])
                if any(map(is_private, parts)):
                    yield node.lineno, ast.unparse(node)

    def is_foreign(owner, name):
        return is_private(name) and (name not in ours or root_of(owner) in tvms)

    for node in ast.walk(tree):
        wrong = False
        if isinstance(node, ast.Attribute | ast.Subscript):
            wrong = root_of(node) in tvms and not isinstance(node.ctx, ast.Load)
            wrong |= is_foreign(node.value, name_of(node))
        elif isinstance(node, ast.Call):
            callee, inner = name_of(node.func), [n for a in node.args for n in ast.walk(a)]
            wrong = callee in BY_NAME or callee == "global_function"
            wrong |= callee in PATCHING and any(root_of(n) in tvms for n in inner)
            if callee == "getattr" and isinstance(node.args[1], ast.Constant):
                wrong |= is_foreign(node.args[0], node.args[1].value)
        if wrong:
            yield node.lineno, ast.unparse(node)


def test_no_other_package_patches_tvm_or_uses_its_private_names():
    trees = {
        file.relative_to(PACKAGE): ast.parse(file.read_bytes()) for file in PACKAGE.rglob("*.py")
    }
    trees = {file: tree for file, tree in trees.items() if file.parts[0] != "tvm_glue"}
    ours = {name for tree in trees.values() for name in defined_in(tree)}
    found = [
        f"{file}:{line}: {text}"
        for file, tree in sorted(trees.items())
        if file.parts[0] not in WITHOUT_TVM
        for line, text in offences(tree, ours)
    ]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("code", "is_offence"),
    [
        ("from tvm.ir import _ffi_api", True),
        ("import tvm.relax._ffi_api", True),
        ("tvm.runtime._ours", True),
        ("tensor._expr", True),
        ("getattr(tensor, '_expr', None)", True),
        ("value.__chandle__()", True),
        ("tvm.get_global_func('vm.builtin.copy')", True),
        ("tvm.tirx.build = ours", True),
        ("setattr(tvm.tirx, name, ours)", True),
        ("from tvm.relax import Importer; Patches((Importer, 'convert', wrap))", True),
        ("patches.around(tvm.tirx, 'build')", True),
        ("Patches((Process, 'start', wrap))", False),
        ("report._ours, row._replace(), tvm.__version__, tvm.tirx.build(func)", False),
    ],
)
def test_what_counts(code, is_offence):
    assert any(offences(ast.parse(f"import tvm; {code}"), {"_ours"})) == is_offence
