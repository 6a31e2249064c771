"""Adds tensors in pairs, where TVM's ONNX importer stacks them and sums along the stack."""

import functools
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax

from .calls import bound_to, constant_of, dtype_of, operator_of, replace_calls, without_dead_code

_PAIRWISE = {"sum": relax.op.add, "max": relax.op.maximum, "min": relax.op.minimum}


def unstack_sums(mod: Any) -> Any:
    """Add tensors without stacking them."""

    def pairwise(call: Any, builder: Any) -> Any:
        combine = _PAIRWISE.get(operator_of(call) or "")
        if combine is None or call.attrs.keepdims or list(call.attrs.axis or ()) != [0]:
            return None
        stack = bound_to(call.args[0], builder)
        if operator_of(stack) != "stack" or stack.attrs.axis:
            return None
        parts = getattr(bound_to(stack.args[0], builder), "fields", ())
        if len(parts) < 2:
            return None
        terms = [_before_broadcast(part, builder) for part in parts]
        if combine is not relax.op.add and "float" in (dtype := dtype_of(call) or ""):
            # TVM's reduction starts from the end of the finite range, which shows at infinities.
            start = tvm.tirx.min_value if combine is relax.op.maximum else tvm.tirx.max_value
            terms.insert(0, constant_of(np.array(start(dtype).value, dtype)))
        return functools.reduce(lambda a, b: builder.normalize(combine(a, b)), terms)

    return without_dead_code(replace_calls(mod, "UnstackSums", pairwise))


def _before_broadcast(part: Any, builder: Any) -> Any:
    """Without a broadcast to the shape that it already has."""
    source = bound_to(part, builder)
    if operator_of(source) != "broadcast_to":
        return part
    return source.args[0] if tvm_ffi.structural_equal(source.args[0].ty, part.ty) else part
