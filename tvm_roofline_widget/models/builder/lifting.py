"""Gives each arm of an `If` a function of its own.

TVM plans a function's memory as if all of it ran, so one arm would use storage that only the other
allocates, and crash. TVM 0.26 would also reuse the storage of an arm's results.
"""

from typing import Any

import tvm
from tvm import relax

from ...tvm_glue.relax_reader import bindings, items
from ..layers.origins import origin_of, read, set_origin
from ..layers.tracing import best_effort


def lift_branches(module: Any) -> Any:
    """The module, in whose `main` each arm is one call. The kernels keep their layers."""
    main, blocks = module["main"], relax.BlockBuilder(module)
    if not any(type(value) is relax.If for _, value in bindings(main.body)):
        return module
    with best_effort:
        read(main)
    lifted = relax.Function(main.params, _lifted(blocks, main.body), main.ret_ty, attrs=main.attrs)
    blocks.update_func(module.get_global_var("main"), blocks.normalize(lifted))
    return blocks.get()


def _lifted(blocks: Any, body: Any) -> Any:
    def lifted(binding: Any) -> Any:
        if type(branch := binding.value) is not relax.If:
            return binding
        arms = (_as_call(blocks, arm) for arm in (branch.true_branch, branch.false_branch))
        return relax.VarBinding(binding.var, relax.If(branch.cond, *arms))

    parts = [type(block)(list(map(lifted, items(block.bindings)))) for block in body.blocks]
    return relax.SeqExpr(parts, body.body)


def _as_call(blocks: Any, arm: Any) -> Any:
    body = blocks.normalize(_lifted(blocks, arm))
    taken = [var for var in relax.analysis.free_vars(body) if not tvm.ir.is_prim_expr(var)]
    symbols = list(relax.analysis.free_symbolic_vars(relax.Function(taken, body, arm.ty)))
    sizes = [relax.Var("sizes", relax.ShapeType(symbols))] if symbols else []
    function = relax.Function([*sizes, *taken], body)
    copy = relax.utils.copy_with_new_vars(function)
    for old, new in zip(_variables(function), _variables(copy), strict=True):
        set_origin(new, origin_of(old))
    name = blocks.add_func(copy, "branch")
    return relax.Call(name, [relax.ShapeExpr(symbols), *taken] if symbols else taken)


def _variables(function: Any) -> list[Any]:
    return [*function.params, *(var for var, _ in bindings(function.body))]
