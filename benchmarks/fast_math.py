"""How far is fast math from the exact functions, over every float32, and how much faster is it?

    python benchmarks/fast_math.py [--stride N] [--only NAME ...]

Each function is vectorised for this CPU, and for plain "llvm", which on x86 has no fused
multiply-add. The reference is the C library's, in float64. It takes about five minutes;
`--stride 257` tries every 257th float32.
"""

from __future__ import annotations

import argparse
import functools
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import relax, te, tirx

from tvm_roofline_widget.optimizer.rewrites.fast_math import use_fast_math
from tvm_roofline_widget.optimizer.rewrites.vector_math import vector_exp_of_negative
from tvm_roofline_widget.optimizer.rules.cpu import Cpu

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.models import module_of

MOST_ULP = 4
CHUNK = 1 << 15
HOST, PLAIN = tvm.target.Target.from_device("cpu"), tvm.target.Target("llvm")
SOFTMAX_EXP = "softmax's exp"


class Function(NamedTuple):
    operator: Callable[[Any], Any]
    reference: Callable[[Any], Any]
    least: float = -math.inf
    most: float = math.inf


def double(value: float) -> Any:
    return tirx.const(value, "float64")


def libm(name: str) -> Callable[[Any], Any]:
    return functools.partial(tirx.call_pure_extern, "float64", name)


def one_plus_exp(x: Any) -> Any:
    return double(1) + libm("exp")(x)


def gelu(x: Any) -> Any:
    return x * libm("erfc")(x * double(-math.sqrt(0.5))) * double(0.5)


def gelu_tanh(x: Any) -> Any:
    return x / one_plus_exp(double(-math.sqrt(8 / math.pi)) * (x + double(0.044715) * x * x * x))


def power(exponent: int) -> Function:
    return Function(
        lambda x: relax.op.power(x, relax.const(exponent, "float32")),
        lambda x: math.prod([x] * (exponent - 1), start=x),
    )


FUNCTIONS = {
    "exp": Function(relax.op.exp, libm("exp"), 0),
    SOFTMAX_EXP: Function(relax.op.exp, libm("exp"), 0, 1),
    "erf": Function(relax.op.erf, libm("erf"), -1, 1),
    "tanh": Function(relax.op.tanh, libm("tanh"), -1, 1),
    "sigmoid": Function(relax.op.sigmoid, lambda x: double(1) / one_plus_exp(-x), 0, 1),
    "silu": Function(relax.op.nn.silu, lambda x: x / one_plus_exp(-x)),
    "gelu": Function(relax.op.nn.gelu, gelu),
    "gelu_tanh": Function(relax.op.nn.gelu_tanh, gelu_tanh),
    **{f"x^{exponent}": power(exponent) for exponent in (2, 3, 4)},
}


def elementwise(form: Callable[..., Any], *dtypes: str) -> Any:
    inputs = [te.placeholder((CHUNK,), dtype) for dtype in dtypes]
    output = te.compute((CHUNK,), lambda i: form(*(x(i) for x in inputs)))
    return te.create_prim_func([*inputs, output])


def kernel_of(name: str, fast: bool) -> Any:
    if fast and name == SOFTMAX_EXP:
        return elementwise(vector_exp_of_negative, "float32")
    module = module_of(FUNCTIONS[name].operator, x=(CHUNK,))
    module = relax.transform.LegalizeOps()(use_fast_math(module) if fast else module)
    (kernel,) = (func for func in module.functions.values() if isinstance(func, tirx.PrimFunc))
    return kernel.with_attr("global_symbol", "main")


def built(kernel: Any, target: Any, vectorised: bool) -> Any:
    sch = tvm.s_tir.Schedule(kernel)
    *inner, last = sch.get_child_blocks(sch.get_sblock("root"))
    for block in inner:
        sch.compute_inline(block)
    if vectorised:
        lanes = Cpu.of(target, 1).lanes("float32")
        sch.vectorize(sch.split(sch.get_loops(last)[0], [None, lanes])[1])
    return tirx.build(sch.mod, target)


def ulp_error(found: Any, exact: Any) -> Any:
    """Infinite for a wrong sign, and where only one of the two is NaN, infinite or 0."""
    rounded, size = exact.astype("float32"), tirx.abs(exact)
    binade = tirx.reinterpret("float64", tirx.reinterpret("int64", size) >> 52 << 52)
    ulp = tirx.max(binade * double(2.0**-23), double(2.0**-149))
    error = (tirx.abs(found.astype("float64") - exact) / ulp).astype("float32")
    a, b = (tirx.reinterpret("int32", value) for value in (found, rounded))
    size_a, size_b = (tirx.reinterpret("int32", tirx.abs(value)) for value in (found, rounded))
    infinity = 0x7F800000
    # Float64 cannot tell on which side of this tie the smallest input's GELU lies.
    vanishes = tirx.all(tirx.min(size_a, size_b) == 0, size != double(2.0**-150))
    special = tirx.any(tirx.max(size_a, size_b) >= infinity, vanishes, (a ^ b) < 0)
    same = tirx.any(a == b, tirx.min(size_a, size_b) > infinity)
    right, wrong = (tirx.const(value, "float32") for value in (0, math.inf))
    return tirx.Select(special, tirx.Select(same, right, wrong), error)


def tensor(dtype: str) -> tuple[Any, Any]:
    """A tensor, and an array that shares its memory."""
    made = tvm.runtime.empty((CHUNK,), dtype)
    return made, np.from_dlpack(made)


def sweep(name: str, stride: int) -> tuple[list[float], float, int]:
    """The worst ULP for each target, the input of the very worst, and the results out of range."""
    function, kernel = FUNCTIONS[name], kernel_of(name, fast=True)
    in_float64 = elementwise(lambda x: function.reference(x.astype("float64")), "float32")
    reference = built(in_float64, HOST, vectorised=False)["main"]
    compare = built(elementwise(ulp_error, "float32", "float64"), HOST, vectorised=True)["main"]
    builds = [built(kernel, target, vectorised=True)["main"] for target in (HOST, PLAIN)]
    (x, inputs), (y, results), (error, errors) = (tensor("float32") for _ in range(3))
    exact, _ = tensor("float64")
    worst, worst_input, outside = [0.0, 0.0], math.nan, 0
    steps = (np.arange(CHUNK) * stride).astype("uint32")
    signs = np.uint32(1 << 31 if name == SOFTMAX_EXP else 0)
    for start in range(int(signs), 1 << 32, CHUNK * stride):
        x.copyfrom(((steps + np.uint32(start)) | signs).view("float32"))
        reference(x, exact)
        for at, build in enumerate(builds):
            build(x, y)
            compare(y, exact, error)
            if (found := float(errors.max())) > max(worst):
                worst_input = float(inputs[errors.argmax()])
            worst[at] = max(worst[at], found)
            outside += int(np.count_nonzero(results < function.least))
            outside += int(np.count_nonzero(results > function.most))
    return worst, worst_input, outside


def nanoseconds(name: str) -> list[float]:
    """For an element, of ours and of TVM's operator: the least of interleaved samples."""
    values = np.random.default_rng(0).normal(0, 2, CHUNK).astype("float32")
    x = tvm.runtime.tensor(-abs(values) if name == SOFTMAX_EXP else values)
    y, _ = tensor("float32")
    libraries = [built(kernel_of(name, fast), HOST, vectorised=True) for fast in (True, False)]
    timers = [library.time_evaluator("main", tvm.cpu(), 1, 10) for library in libraries]
    samples = [[timer(x, y).min for timer in timers] for _ in range(20)]
    return list(np.min(samples, 0) * 1e9 / CHUNK)


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--stride", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=list(FUNCTIONS), default=list(FUNCTIONS))
    options = parser.parse_args()
    if options.stride < 1:
        parser.error("--stride must be at least 1")
    failures = 0
    for name in options.only:
        (host, plain), worst_input, outside = sweep(name, options.stride)
        ours, exact = nanoseconds(name)
        met = max(host, plain) <= MOST_ULP and not outside
        failures += not met
        print(
            f"  {name:14} {host:.2f} ULP, plain {plain:.2f}, at {worst_input:<15.9g} "
            f"{outside} out of range   {ours:.2f} ns, {exact / ours:5.1f} times as fast   "
            f"target {MOST_ULP} ULP   {'ok' if met else 'MISSED'}",
            flush=True,
        )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
