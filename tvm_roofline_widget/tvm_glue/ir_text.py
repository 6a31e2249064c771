"""IR as text and back, with any ffi. Reading it runs no code.

The text is TVM's own JSON, which names its node classes: it is the same with every ffi, but only
the TVM release that wrote it is sure to read it.
"""

import json
from typing import Any

import tvm

from ..core.errors import tvm_errors
from .lowering import on_deep_stack
from .type_hash import mend_type_hash


def to_text(ir: Any) -> str:
    """Serialise a PrimFunc, an IRModule or any other IR, on one line."""
    mend_type_hash()
    with tvm_errors("TVM cannot serialise this IR"):
        saved = on_deep_stack(lambda: tvm.ir.save_json(ir))
    return json.dumps(json.loads(saved), separators=(",", ":"))


def from_text(text: str) -> Any:
    mend_type_hash()
    with tvm_errors(f"TVM {tvm.__version__} cannot read this IR"):
        return on_deep_stack(lambda: tvm.ir.load_json(text))
