"""What TIR's operators compute, and what the counting rules charge for them."""

from ..core.work import bits_of, is_float, is_integer
from ..tvm_glue.tir_nodes import Node
from .sets.algebra import apply, can_evaluate, equal, join, negate, nonnegative, truth
from .sets.terms import ONE, Term, unknown_value, wrap

MATH_FUNCTIONS = frozenset(
    """acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erfc exp exp10 exp2 expm1 fmod hypot
    ldexp log log10 log1p log2 pow rsqrt sigmoid sin sinh sqrt tan tanh""".split()  # noqa: SIM905
)
DIVISIONS = ("div", "mod", "floordiv", "floormod")
_SINGLE = """add sub mul div mod floordiv floormod min max fabs floor ceil round nearbyint rint
    trunc copysign nextafter bitwise_and bitwise_or bitwise_xor bitwise_not shift_left shift_right
    popcount ctpop clz"""
_FREE = "eq ne lt le gt ge and or not select cast shuffle reinterpret isnan isinf isfinite"
_FREE += " vectorlow vectorhigh vectorcombine large_uint_imm undef"
COSTS = {
    **dict.fromkeys(_FREE.split(), 0),
    **dict.fromkeys([*_SINGLE.split(), *MATH_FUNCTIONS], 1),
    "fma": 2,
    "q_multiply_shift": 2,
    "q_multiply_shift_per_axis": 2,
}
"""Operations for each lane, by the name of the operator or the intrinsic."""

# Beyond these sizes a term is replaced by an unknown value. That keeps the walk linear in the
# length of an expression, and recursion over terms shallow.
_DEEPEST = 48
_MOST_DATA_PARTS = 32


def constant(value: float, dtype: str) -> Term:
    if not is_float(dtype):
        return Term(int(value))
    return wrap("float", tag=(value, dtype)) if can_evaluate("cast", dtype) else unknown_value()


def result_of(op: str, node: Node, args: list[Term]) -> Term:
    """The value of `node`, which applies `op` to operands with these values."""
    term = _result(op, node, args)
    if term.depth > _DEEPEST or (term.data and len(term.parts) > _MOST_DATA_PARTS):
        return unknown_value(term)
    return term


def _result(op: str, node: Node, args: list[Term]) -> Term:
    dtype = node.dtype
    on_floats = any(is_float(operand.dtype) for operand in node.args)
    if op in ("eq", "ne", "lt", "le", "gt", "ge"):
        return truth(apply(f"compare_{op}", args, {})) if on_floats else _compare(op, *args)
    if dtype == "bool" and op.removeprefix("bitwise_") in ("and", "or", "not"):
        op, conditions = op.removeprefix("bitwise_"), [truth(arg) for arg in args]
        return negate(conditions[0]) if op == "not" else join(op, conditions)
    if op == "select":
        args = [truth(args[0]), *args[1:]]
    if on_floats or is_float(dtype):
        op = "divide" if op == "div" else op
    elif (term := _integer_result(op, node, args)) is not None:
        return term
    if can_evaluate(op, dtype) and not any(arg.data for arg in args):
        return apply("typed", args, {}, (op, dtype))
    value = wrap("data", *args, tag=(op, dtype)) if op != "shuffle" else unknown_value(*args)
    return truth(value) if dtype == "bool" else value


def _compare(op: str, a: Term, b: Term) -> Term:
    if op in ("eq", "ne"):
        return equal(a, b, {}) if op == "eq" else negate(equal(a, b, {}))
    margin = a - b if op in ("gt", "ge") else b - a
    return nonnegative(margin - int(op in ("gt", "lt")), {})


def _integer_result(op: str, node: Node, args: list[Term]) -> Term | None:
    if op == "cast" and node.dtype == "bool":
        return truth(args[0])
    if is_integer(node.dtype) and bits_of(node.dtype) < 32:
        return None  # it may well wrap around
    if op == "cast":
        return args[0]
    if op in ("add", "sub"):
        return args[0] + args[1] if op == "add" else args[0] - args[1]
    if op in ("mul", "div", "mod", "floordiv", "floormod", "min", "max", "select"):
        return apply(op, args, {})
    if op == "bitwise_not":
        return -args[0] - ONE
    if len(args) == 2 and not args[1].parts and (k := args[1].const) >= 0:
        if op in ("shift_left", "shift_right") and k < 64:
            return apply("mul" if op == "shift_left" else "floordiv", [args[0], Term(1 << k)], {})
        if op == "bitwise_and" and k & (k + 1) == 0:
            return apply("floormod", [args[0], Term(k + 1)], {})
    return None
