"""Has a matmul read its operand transposed, which saves a copy of the weights in each run."""

from typing import Any

from tvm import te

from .calls import bound_to, dtype_of, operator_of, replace_calls, without_dead_code


def drop_transposes(mod: Any) -> Any:
    """Drop the transposes of weights."""

    def fused(call: Any, builder: Any) -> Any:
        if operator_of(call) != "matmul":
            return None
        left, source = call.args[0], bound_to(call.args[1], builder)
        if operator_of(source) != "permute_dims" or source.ty.ndim != 2:
            return None
        if source.attrs.axes is not None and source.attrs.axes[0] % 2 == 0:
            return None
        if any(each.ty.shape is None for each in (left, source)):
            return None
        operands = (left, source.args[0], dtype_of(call))
        return builder.call_te(_matmul_transposed, *operands, primfunc_name_hint="NT_matmul")

    return without_dead_code(replace_calls(mod, "DropTransposes", fused))


def _matmul_transposed(left: Any, right: Any, dtype: str) -> Any:
    """Unlike TVM's FuseTransposeMatmul, it serves a transpose that several matmuls share."""
    k = te.reduce_axis((0, right.shape[1]), "k")
    return te.compute(
        (*list(left.shape)[:-1], right.shape[0]),
        lambda *i: te.sum(left(*i[:-1], k).astype(dtype) * right(i[-1], k).astype(dtype), k),
        name="NT_matmul",
    )
