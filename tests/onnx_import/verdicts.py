"""Imports a small ONNX model, runs it, and says whether it gave what was expected."""

import numpy as np
import tvm
from tvm import relax

import tvm_roofline_widget as rl
from tvm_roofline_widget.models.builder.builder import array_of

QUICK = tvm.target.Target({"kind": "llvm", "opt-level": 0})
"""Most of a small model's time would go to LLVM's optimiser."""


def compiled(module, target=QUICK):
    """A function from arrays to a list of arrays."""
    main = relax.VirtualMachine(tvm.compile(module, target), tvm.cpu())["main"]

    def call(*inputs):
        out = main(*(tvm.runtime.tensor(np.asarray(x, order="C")) for x in inputs))
        parts = [out] if isinstance(out, tvm.runtime.Tensor) else out
        return [array_of(relax.const(part)).copy() for part in parts]

    return call


def difference(got, expected, rtol=1e-3, atol=1e-4):
    """What is wrong with the outputs, or None. Integers must be exact."""
    if len(got) != len(expected):
        return f"{len(got)} outputs for {len(expected)}"
    for at, (a, b) in enumerate(zip(got, map(np.asarray, expected), strict=True)):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return f"output {at} is {a.dtype}{a.shape} for {b.dtype}{b.shape}"
        if "float" in b.dtype.name:
            least = {"float16": 4e-3, "bfloat16": 3e-2}.get(b.dtype.name, 0)
            a, b = a.astype("float64"), b.astype("float64")
            wrong = ~np.isclose(a, b, max(rtol, least), max(atol, least / 2), equal_nan=True)
        else:
            wrong = a != b
        if wrong.any():
            return (
                f"{wrong.sum()} of {wrong.size} in output {at}, as {a[wrong][0]} for {b[wrong][0]}"
            )
    return None


def verdict(model, inputs, expected):
    """One of "right", "wrong", "refused" and "failed later", and why."""
    try:
        module = rl.import_model(model)
    except rl.RooflineError as error:
        return "refused", str(error)
    try:
        fault = difference(compiled(module)(*inputs), expected)
    except Exception as error:
        return "failed later", str(error)
    return ("wrong", fault) if fault else ("right", "")
