"""Lays constant weights out as their scheduled kernels read them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm
from numpy.typing import NDArray
from tvm import relax

from ...tvm_glue.formulas import buffer_of
from .calls import (
    all_calls,
    constant_of,
    is_constant,
    key_of,
    operator_of,
    replace_calls,
    static_shape,
    users_in,
    value_of,
    without_dead_code,
)
from .weights import weight_bytes
from .winograd_matrices import winograd_matrices

_REDUCING = 2
"""The type of a block's variable that is summed over."""


class Packing(NamedTuple):
    """A kernel's parameter, cut along `axis` into panels of `width`."""

    parameter: int
    axis: int
    width: int
    winograd: int = 0
    """The side of a tile of outputs, if its first two axes first get Winograd's transform."""


def packed_shape(shape: Sequence[int], axis: int, width: int, winograd: int = 0) -> list[int]:
    shape = [winograd + 2, winograd + 2, *shape[2:]] if winograd else shape
    return [-(-shape[axis] // width), *shape[:axis], *shape[axis + 1 :], width]


def pack(array: NDArray[Any], axis: int, width: int, winograd: int = 0) -> NDArray[Any]:
    """The panels, one after another. In each, the axis comes last. Zeros fill the last panel."""
    if winograd:
        taps = winograd_matrices(winograd)[1]
        points = np.kron(taps, taps) @ array.reshape(9, -1)
        array = points.astype(array.dtype).reshape(len(taps), len(taps), *array.shape[2:])
    moved = np.moveaxis(array, axis, -1)
    starts = range(0, moved.shape[-1], width)
    packed = np.zeros((len(starts), *moved.shape[:-1], width), array.dtype)
    for panel, start in zip(packed, starts, strict=True):
        part = moved[..., start : start + width]
        panel[..., : part.shape[-1]] = part
    return packed


def lay_out_in_panels(sch: Any, block: Any, buffer: Any, axis: int, width: int) -> None:
    """Have the kernel hold a buffer as `pack` lays it out."""
    sch.transform_layout(
        block,
        buffer,
        lambda *i: [i[axis] // width, *i[:axis], *i[axis + 1 :], i[axis] % width],
        assume_injective_transform=True,
    )


def constant_parameters(mod: Any) -> dict[str, set[int]]:
    """For each kernel, the positions at which every call passes a constant that can be packed.

    A weight is stored once, so any other kernel that reads it must be able to read it packed.
    """
    users, found = users_in(mod), dict[str, set[int]]()

    def can_pack(constant: Any, name: str, at: int) -> bool:
        readers = [call for _, call in users[key_of(constant)]] if weight_bytes(constant.ty) else []
        return all(operator_of(call) == "call_tir" for call in readers) and all(
            (_kernel_of(call), n) == (name, at) or _is_lookup(mod[_kernel_of(call)], n)
            for call in readers
            for n, field in enumerate(call.args[1].fields)
            if key_of(field) == key_of(constant)
        )

    for call in all_calls(mod):
        if (operator := operator_of(call) or "").startswith("call_tir"):
            name = _kernel_of(call)
            fields = enumerate(call.args[1].fields if operator == "call_tir" else ())
            places = {at for at, each in fields if is_constant(each) and can_pack(each, name, at)}
            found[name] = found.get(name, places) & places
    # One that is exported may also be called from outside.
    return {name: at for name, at in found.items() if "global_symbol" not in mod[name].attrs}


def kernels_with_whole_weights(mod: Any) -> set[str]:
    """Those that are passed a filter of whole numbers, as one that counts neighbours is."""
    return {
        _kernel_of(call)
        for call in all_calls(mod)
        if operator_of(call) == "call_tir"
        for each in call.args[1].fields
        if is_constant(each) and (static_shape(each.ty) or [])[:2] == [3, 3]
        if np.array_equal(values := value_of(each), np.trunc(values))
    }


def pack_constants(mod: Any, packings: Mapping[str, Sequence[tuple[int, ...]]]) -> Any:
    """Pack the weights that the scheduled kernels expect packed."""
    calls = [call for call in all_calls(mod) if operator_of(call) == "call_tir"]
    layouts = {
        key_of(call.args[1].fields[at]): (axis, width)
        for call in calls
        for at, axis, width, winograd in packings.get(_kernel_of(call), ())
        if weight_bytes(call.args[1].fields[at].ty) and not winograd
    }
    packed: dict[tuple[int, ...], Any] = {}
    # A call is checked against the type of its GlobalVar, which is that of the old kernel.
    renewed = {n: relax.BlockBuilder().add_func(mod[n], n) for n in packings if packings[n]}
    functions = {renewed.get(var.name_hint, var): func for var, func in mod.functions_items()}
    mod = tvm.IRModule(functions, mod.attrs, mod.global_infos)

    def with_packed(call: Any, builder: Any) -> Any:
        if operator_of(call) != "call_tir":
            return None
        name, fields = _kernel_of(call), list(call.args[1].fields)
        kernel, wanted = renewed.get(name), list(packings.get(name, ()))
        for at, field in enumerate(fields):
            if key_of(field) in layouts and not any(at == place for place, *_ in wanted):
                func = builder.get()[kernel or name]
                kernel = builder.add_func(_reading_packed(func, at, *layouts[key_of(field)]), name)
                wanted.append((at, *layouts[key_of(field)], 0))
        for at, *layout in wanted:
            key = (key_of(fields[at]), *layout)
            if key not in packed:
                packed[key] = constant_of(pack(value_of(fields[at]), *layout))
            fields[at] = packed[key]
        arguments = [kernel, relax.Tuple(fields), *call.args[2:]]
        return relax.Call(call.op, arguments, call.attrs, call.ty_args) if wanted else None

    return without_dead_code(replace_calls(mod, "PackConstants", with_packed))


def _kernel_of(call: Any) -> str:
    return str(call.args[0].name_hint)


def _is_lookup(func: Any, at: int) -> bool:
    """Whether it can be given another layout, and sums over nothing, so that it hardly minds."""
    try:
        sch = tvm.s_tir.Schedule(_reading_packed(func, at, 0, 8))
    except (tvm.s_tir.ScheduleError, tvm.error.InternalError, ValueError):
        return False
    variables = (var for block in _blocks_in(sch) for var in sch.get(block).iter_vars)
    return all(var.iter_type != _REDUCING for var in variables)


def _reading_packed(func: Any, at: int, axis: int, width: int) -> Any:
    sch = tvm.s_tir.Schedule(func.without_attr("global_symbol"))
    for block in _blocks_in(sch):
        for number, read in enumerate(sch.get(block).reads):
            if buffer_of(read).same_as(sch.mod["main"].params[at]):
                lay_out_in_panels(sch, block, ("read", number), axis, width)
                return sch.mod["main"].without_attr("global_symbol")
    raise ValueError("No block of the kernel reads the weight.")


def _blocks_in(sch: Any, parent: Any = None) -> Iterator[Any]:
    for block in sch.get_child_blocks(parent or sch.get_sblock("root")):
        yield block
        yield from _blocks_in(sch, block)
