"""Has the kernels before a concatenation write into its result, so that nothing is copied.

It comes after the kernels have their implementations, and changes only where each one writes.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import relax, tirx

from ...tvm_glue.formulas import LOAD, buffer_of, is_load, nodes_in, read_formulas, substituted
from ...tvm_glue.relax_reader import relax_functions
from ...tvm_glue.relax_writer import Analyzer
from .calls import key_of, operator_of, replace_chosen, users_in, without_dead_code
from .fusion import OPAQUE

SUFFIX = "_in_place"
"""It follows the name of a kernel that writes a part of a concatenation."""
_REGION = getattr(tvm.ir, "TensorRegion", None) or tirx.BufferRegion


class _PartOfWhole(NamedTuple):
    """Where a call's result lies in a concatenation."""

    whole: Any
    """The call of that concatenation."""
    axis: int
    offset: int


def concatenations(mod: Any) -> dict[str, int]:
    """The kernels that only concatenate their arguments, with the axis. Schedules hide that."""
    kernels = ((v, f) for v, f in mod.functions_items() if isinstance(f, tirx.PrimFunc))
    axes = {str(var.name_hint): _axis(func) for var, func in kernels if "concat" in var.name_hint}
    return {name: axis for name, axis in axes.items() if axis is not None}


def _axis(func: Any) -> int | None:
    formulas, (*parts, whole) = read_formulas(func), func.params
    if len(formulas) != 1 or not formulas[0].buffer.same_as(whole) or len(parts) < 2:
        return None
    axes, value = formulas[0].axes, formulas[0].value
    if any(len(getattr(part.ty, "shape", ())) != len(axes) for part in parts):
        return None

    def holds(axis: int, part: Any, offset: int) -> bool:
        """Whether the elements from `offset` on are that part's."""
        analyzer, at = Analyzer(), tirx.Var("at", "int64")
        analyzer.bind(at, tvm.ir.Range(tirx.const(0, "int64"), part.shape[axis].astype("int64")))
        found = analyzer.simplify(substituted(value, {axes[axis]: at + offset}))
        index = [*axes[:axis], analyzer.simplify(at), *axes[axis + 1 :]]
        own = is_load(found) and buffer_of(found).same_as(part)
        return own and tvm_ffi.structural_equal(list(found.indices), index)

    for axis in range(len(axes)):
        if all(isinstance(each.shape[axis], tirx.IntImm) for each in func.params):
            *offsets, end = itertools.accumulate((int(p.shape[axis]) for p in parts), initial=0)
            if end == int(whole.shape[axis]) and all(
                map(holds, [axis] * len(parts), parts, offsets)
            ):
                return axis
    return None


def can_join(mod: Any) -> bool:
    axes = concatenations(mod)
    return any(any(_places(mod, func, axes)) for func in relax_functions(mod).values())


def join_in_place(mod: Any, axes: Mapping[str, int]) -> Any:
    """Have the kernels before a concatenation write straight into its result."""
    for name in sorted(relax_functions(mod)):
        mod = _joined_in(mod, relax_functions(mod)[name], axes)
    return without_dead_code(relax.transform.CanonicalizeBindings()(mod))


def _joined_in(mod: Any, main: Any, axes: Mapping[str, int]) -> Any:
    places = dict(_places(mod, main, axes))
    so_far: dict[int, Any] = {}

    def whole_so_far(key: int, *_: Any) -> Any:
        return so_far.pop(key)

    def joined(place: _PartOfWhole, call: Any, builder: Any) -> Any:
        whole, axis, offset = place
        func = _writing_into(mod[call.args[0]], axis, offset, whole.ty.shape[axis])
        kernel = builder.add_func(func, call.args[0].name_hint + SUFFIX)
        given = list(call.args[1].fields)
        if (earlier := so_far.get(key_of(whole))) is None:
            new = relax.call_tir(kernel, given, whole.ty)
        else:
            new = relax.call_tir_inplace(kernel, [*given, earlier], len(given), whole.ty)
        so_far[key_of(whole)] = builder.emit(new)
        return so_far[key_of(whole)]

    wholes = (key_of(place.whole) for place in places.values())
    chosen: dict[int, Any] = {key: functools.partial(whole_so_far, key) for key in wholes}
    chosen |= {key: functools.partial(joined, place) for key, place in places.items()}
    return replace_chosen(mod, "JoinInPlace", chosen)


def _places(mod: Any, main: Any, axes: Mapping[str, int]) -> Iterator[tuple[int, _PartOfWhole]]:
    """By the key of each call whose result only such a concatenation reads, in the same block."""
    users = users_in(mod) if axes else {}
    for block in main.body.blocks:
        makers: dict[int, Any] = {}
        for var, call in ((binding.var, binding.value) for binding in block.bindings):
            if operator_of(call) != "call_tir" or len(call.args) > 2:
                continue
            if (axis := axes.get(call.args[0].name_hint)) is None:
                makers[key_of(var)] = call
                continue
            parts: Sequence[Any] = list(call.args[1].fields)
            own = (key in makers and len(users[key]) == 1 for key in map(key_of, parts))
            if not all(own) or len(set(map(key_of, parts))) < len(parts):
                continue
            calls = [makers[key_of(part)] for part in parts]
            if all(_can_move(mod[each.args[0]], each.ty, axis) for each in calls):
                offsets = itertools.accumulate((int(p.ty.shape[axis]) for p in parts), initial=0)
                for each, offset in zip(calls, offsets, strict=False):
                    yield key_of(each), _PartOfWhole(call, axis, offset)


def _can_move(func: Any, result: Any, axis: int) -> bool:
    """Whether its one result is its last parameter, which only plain loads and stores use."""
    if not isinstance(result, relax.TensorType) or type(func.body).__name__ != "SBlockRealize":
        return False
    output, root = func.params[-1], func.body.block
    if len(getattr(output.ty, "shape", ())) != result.ndim or output.strides:
        return False
    if any(block.match_buffers for block in nodes_in(func.body, type(root))):
        return False
    addresses = (each.args for each in nodes_in(func.body, tvm.ir.Call))
    given = (buffer_of(x) if is_load(x) else x for each in addresses for x in each[:1])
    return isinstance(output.shape[axis], tirx.IntImm) and output not in set(given)


def _writing_into(func: Any, axis: int, offset: int, extent: Any) -> Any:
    """The kernel, with a result of that extent along the axis, whose part at `offset` it writes."""
    *inputs, old = func.params
    dtype = str(tirx.BufferLoad(old, [0] * len(old.shape)).ty.dtype)
    shape = [*old.shape[:axis], extent, *old.shape[axis + 1 :]]
    new = tirx.decl_buffer(shape, dtype, str(old.name), layout=None)

    def moved(indices: Sequence[Any]) -> list[Any]:
        return [each + offset if at == axis else each for at, each in enumerate(indices)]

    def change(node: Any) -> Any:
        if not buffer_of(node).same_as(old):
            return node
        if isinstance(node, tirx.BufferStore):
            return tirx.BufferStore(new, node.value, moved(node.indices))
        if is_load(node):
            return tirx.BufferLoad(new, moved(node.indices))
        starts, extents = moved([r.min for r in node.region]), [r.extent for r in node.region]
        return tirx.BufferRegion(new, list(map(tvm.ir.Range.from_min_extent, starts, extents)))

    body = tvm_ffi.structural_map(
        func.body, [(k, change) for k in (tirx.BufferStore, LOAD, _REGION)]
    )
    wide = tirx.PrimFunc([*inputs, new], body, func.ret_type, func.attrs)
    return wide.without_attr("global_symbol").with_attr("op_pattern", OPAQUE)
