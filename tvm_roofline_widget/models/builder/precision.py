"""Has a float16 or bfloat16 model sum in float32, as its framework does. TVM would not."""

import re
from typing import Any

import tvm
from tvm import relax

from ...tvm_glue.relax_reader import bindings, changed_attributes, name_of, relax_functions
from .builder import dtype_of

_HALVES = ("float16", "bfloat16")
_PRODUCTS = re.compile(r"relax\.(matmul|nn\.conv\dd(_transpose)?)")
"""These take narrow operands, and have a setting for the type of their sums."""
_WIDENED = re.compile(
    r"relax\.(sum|mean|variance|std|prod|cumsum|cumprod|einsum|power|erf|isnan|isinf|isfinite"
    r"|image\.\w+|nn\.((layer|group|instance|rms)_norm|\w*avg_pool\dd|\w*softmax|gelu\w*|silu"
    r"|softplus|attention\w*))"
)
"""These sum, round at several steps, or have no kernel for bfloat16."""


def sum_in_float32(module: Any) -> Any:
    """The module, with such operators computed in float32 and rounded once."""
    functions = relax_functions(module).values()
    variables = (v for f in functions for v in (*f.params, *(var for var, _ in bindings(f.body))))
    if not any(map(_is_half, variables)):
        return module

    def transform(function: Any, whole: Any, _: Any) -> Any:
        return _Widener(whole).visit_expr(function)

    return relax.transform.function_pass(transform, opt_level=0, name="SumInFloat32")(module)


def _is_half(expr: Any) -> bool:
    return isinstance(expr.ty, relax.TensorType) and dtype_of(expr) in _HALVES


@relax.expr_functor.mutator
class _Widener(relax.PyExprMutator):  # type: ignore[misc]
    def visit_call_(self, call: Any) -> Any:
        call = self.builder_.normalize(self.visit_expr_post_order(call))
        name = name_of(call.op) if isinstance(call.op, tvm.ir.Op) else None
        if name and _PRODUCTS.fullmatch(name) and _is_half(call):
            attrs = changed_attributes(call, out_dtype=tvm.DataType("float32"))
            wide = relax.Call(call.op, call.args, attrs)
        elif name and _WIDENED.fullmatch(name) and isinstance(call.ty, relax.TensorType):
            operands = list(map(self._wide, call.args))
            if all(
                new is old or new.same_as(old) for new, old in zip(operands, call.args, strict=True)
            ):
                return call
            has_type = str(getattr(call.attrs, "dtype", "")) in _HALVES
            attrs = (
                changed_attributes(call, dtype=tvm.DataType("float32")) if has_type else call.attrs
            )
            wide = relax.Call(call.op, operands, attrs)
        else:
            return call
        return relax.op.astype(self.builder_.emit(wide), dtype_of(call)) if _is_half(call) else wide

    def _wide(self, operand: Any) -> Any:
        if isinstance(operand, relax.Tuple) and any(map(_is_half, operand.fields)):
            return relax.Tuple(list(map(self._wide, operand.fields)))
        return (
            self.builder_.emit(relax.op.astype(operand, "float32"))
            if _is_half(operand)
            else operand
        )
