"""Prints which rows of our table of operators the installed TVM still needs.

`python -m tests.onnx_import.needed_rows [OPERATOR...]` takes each row away in turn, and looks for
a case that then fails.
"""

import re
import sys

from tvm_roofline_widget.models.onnx.operators.table import OPERATORS
from tvm_roofline_widget.tvm_glue.onnx_converters import tvm_converts

from .test_operators import CASES
from .test_suite import cases, judged


def failures(name):
    for title, nodes in CASES.items():
        if re.search(rf"\b{name}[<(]", nodes.nodes):
            try:
                fault = nodes.fault()
            except Exception as error:
                fault = error
            if fault:
                yield title
    for case in cases():
        if case.model.graph.node[0].op_type == name and judged(case)[0] != "right":
            yield case.name


def main(names):
    for name in names or [name for domain, name in OPERATORS if not domain and tvm_converts(name)]:
        anyway, row = set(failures(name)), OPERATORS.pop(("", name))
        found = next((title for title in failures(name) if title not in anyway), None)
        OPERATORS["", name] = row
        print(f"{name}: needed for {found}" if found else f"{name}: no case needs it", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
