"""A name means one thing in the whole package, and its files stand on each other in one order."""

import ast
import collections
import graphlib
import re
from pathlib import Path

import grimp

import tvm_roofline_widget as rl


def type_names(file):
    for node in ast.parse(file.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign) and isinstance(alias := node.targets[0], ast.Name):
            name = alias.id.lstrip("_")
            if name[0].isupper() and not name.isupper():
                yield alias.id


def test_no_type_name_is_defined_twice():
    homes = collections.defaultdict(list)
    for file in Path(rl.__file__).parent.rglob("*.py"):
        for name in type_names(file):
            homes[name.lstrip("_")].append(file.name)
    assert homes["Row"] == ["rows.py"]
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}


def test_the_architecture_page_names_real_types_and_a_short_reading_order(pytestconfig):
    page = (pytestconfig.rootpath / "docs/architecture.md").read_text(encoding="utf-8")
    package = Path(rl.__file__).parent
    glossary = re.findall(r"(?m)^\| `(\w+)` \| `(\S+\.py)` ", page)
    order = re.findall(r"(?m)^\d+\. `(\S+\.py)`", page)
    assert 0 < len(glossary) <= 15 and order
    assert [name for name, file in glossary if name not in type_names(package / file)] == []
    files = [file.relative_to(package).as_posix() for file in package.rglob("*.py")]
    named = re.findall(r"`(?:tvm_glue/)?([\w/]+\.py)`", page)
    assert [name for name in named if not {name, f"tvm_glue/{name}"} & set(files)] == []
    assert sum((package / file).read_bytes().count(b"\n") for file in order) < 1500


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions and for type checking count too."""
    graph = grimp.build_graph(rl.__name__, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert "tvm_roofline_widget.core.rows" in imports["tvm_roofline_widget.view.text"]
    graphlib.TopologicalSorter(imports).prepare()
