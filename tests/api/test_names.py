"""A name means one thing in the whole package."""

import ast
import collections
from pathlib import Path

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
