"""Builds a module's `main`, with no dead code and with its checks first."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from tvm import relax

from ...tvm_glue.relax_reader import bindings, called, name_of
from .lifting import lift_branches
from .ordering import checks_first


def build_main(
    blocks: Any, params: Sequence[Any], emit: Callable[[], Any], *, branches: bool, **attrs: Any
) -> Any:
    """The module whose `main` is what `emit` adds to a BlockBuilder, and returns what it returns.

    `branches` says whether that has an `If`, which no dataflow block may hold.
    """
    failure = None
    with blocks.function("main", list(params), attrs):
        with contextlib.nullcontext() if branches else blocks.dataflow():
            try:
                result = blocks.normalize(emit())
            except BaseException as error:  # TVM logs a warning if a function is left open.
                failure, result = error, relax.Tuple([])
            result = blocks.emit(result, "gv") if branches else blocks.emit_output(result)
        blocks.emit_func_output(result)
    if failure:
        raise failure
    module = _tidied(blocks.get())
    return relax.transform.ConvertToDataflow(1)(lift_branches(module)) if branches else module


def _tidied(module: Any) -> Any:
    main = relax.analysis.remove_all_unused(module["main"])
    body = relax.BlockBuilder(module).normalize(checks_first(main.body))
    module["main"] = relax.Function(main.params, body, main.ret_ty, main.is_pure, main.attrs)
    used = {"main", *(name_of(called(value)) for _, value in bindings(body))}
    for var in module.get_global_vars():
        if var.name_hint not in used:
            del module[var]
    return module
