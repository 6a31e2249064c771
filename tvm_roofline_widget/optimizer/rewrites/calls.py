"""What the rewrites share: reading a Relax call, finding its users, and replacing some."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import tvm
from numpy.typing import NDArray
from tvm import relax

from ...tvm_glue.relax_reader import CONSTANT, bindings, operands, relax_functions, tensor_of

ELEMENTWISE = {
    *("add", "subtract", "multiply", "divide", "power", "maximum", "minimum", "where", "clip"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "astype"),
    *("abs", "negative", "sign", "floor", "ceil", "round", "square", "sqrt", "rsqrt"),
    *("exp", "log", "erf", "sin", "cos", "tanh", "sigmoid", "isnan"),
    *("nn.relu", "nn.leakyrelu", "nn.gelu", "nn.gelu_tanh", "nn.silu", "nn.selu", "nn.softplus"),
}
ROUNDING_KERNEL = "round_to_bfloat16"


def operator_of(expr: Any) -> str | None:
    """Like "nn.conv2d", if it calls an operator."""
    if isinstance(expr, tvm.ir.Call) and isinstance(expr.op, tvm.ir.Op):
        return str(expr.op.name).removeprefix("relax.")
    return None


def is_constant(expr: Any) -> bool:
    return type(expr) is CONSTANT and isinstance(expr.ty, relax.TensorType)


def value_of(constant: Any) -> NDArray[Any]:
    return tensor_of(constant).numpy()  # type: ignore[no-any-return]


def constant_of(values: NDArray[Any]) -> Any:
    """Of the array's own type. `relax.const` would narrow float64 and int64."""
    return relax.const(tvm.runtime.tensor(np.asarray(values, order="C")))


def key_of(expr: Any) -> int:
    """Tells one expression from another. Constants that hold one tensor are the same."""
    return hash(tensor_of(expr) if is_constant(expr) else expr)


def dtype_of(expr: Any) -> str | None:
    dtype = expr.ty.dtype if isinstance(expr.ty, relax.TensorType) else None
    return None if dtype is None else str(getattr(dtype, "dtype", dtype))


def static_shape(ty: Any) -> list[int] | None:
    """The shape of a tensor type, if its sizes are all numbers."""
    sizes = getattr(ty.shape, "values", None) if isinstance(ty, relax.TensorType) else None
    if sizes is None or any(type(size).__name__ != "IntImm" for size in sizes):
        return None
    return [int(size) for size in sizes]


def bound_to(expr: Any, builder: Any) -> Any:
    """The value of a variable, if it has one here; else the expression itself."""
    value = builder.lookup_binding(expr) if isinstance(expr, relax.Var) else None
    if isinstance(value, relax.TupleGetItem):
        whole = bound_to(value.tuple_value, builder)
        value = whole.fields[value.index] if isinstance(whole, relax.Tuple) else value
    return expr if value is None else bound_to(value, builder)


def all_bindings(mod: Any) -> list[tuple[Any, Any]]:
    """Each variable and its value, in order. A function's result is bound to None."""
    found = []
    for func in relax_functions(mod).values():
        found += [*bindings(func.body), (None, func.body.body)]
    return found


def users_in(mod: Any) -> dict[int, list[tuple[Any, Any]]]:
    """By the key of each variable and constant, the bindings that read it."""
    users = defaultdict(list)
    for var, value in all_bindings(mod):
        is_closure = isinstance(value, relax.Function)
        for operand in relax.analysis.free_vars(value) if is_closure else operands(value):
            users[key_of(operand)].append((var, value))
    return users


def all_calls(mod: Any) -> list[Any]:
    found: list[Any] = []
    for func in relax_functions(mod).values():
        relax.analysis.post_order_visit(func, found.append)
    return [expr for expr in found if isinstance(expr, tvm.ir.Call)]


def with_operands(call: Any, change: Callable[[Any], Any]) -> Any:
    """The call on `change(argument)` for each argument, also inside a tuple."""

    def changed(expr: Any) -> Any:
        is_tuple = isinstance(expr, relax.Tuple)
        return relax.Tuple(list(map(changed, expr.fields))) if is_tuple else change(expr)

    return relax.Call(call.op, list(map(changed, call.args)), call.attrs, call.ty_args)


Replacement = Callable[[Any, Any], Any]
"""`replacement(call, builder)` gives what is to stand for a call, or None to keep it."""


def replace_calls(
    mod: Any, name: str, replacement: Replacement, only: Collection[int] | None = None
) -> Any:
    """`only` holds the keys of the calls to ask about."""
    if only is None:
        return _replaced(mod, name, lambda _: replacement)
    return replace_chosen(mod, name, dict.fromkeys(only, replacement))


def replace_chosen(mod: Any, name: str, replacements: Mapping[int, Replacement]) -> Any:
    """They go by the keys that the calls have in `mod`. Each is given its call's new operands."""
    return _replaced(mod, name, replacements.get) if replacements else mod


def _replaced(mod: Any, name: str, choose: Callable[[int], Replacement | None]) -> Any:
    @relax.expr_functor.mutator
    class Replacer(relax.PyExprMutator):  # type: ignore[misc]
        def visit_call_(self, call: Any) -> Any:
            replacement = choose(key_of(call))
            call = self.visit_expr_post_order(call)
            new = replacement(call, self.builder_) if replacement else None
            return call if new is None else new

    def transform(module: Any, _: Any) -> Any:
        replacer = Replacer(module.clone())
        for var, func in module.functions_items():
            if isinstance(func, relax.Function):
                replacer.builder_.update_func(var, replacer.visit_expr(func))
        return replacer.builder_.get()

    return tvm.transform.module_pass(transform, opt_level=0, name=name)(mod)


def without_dead_code(mod: Any) -> Any:
    return relax.transform.DeadCodeElimination()(mod)
