"""What the entries of a model take: its inputs' names and types, and which set a shape."""

from collections.abc import Iterable, Sequence
from typing import Any

import tvm
from tvm import relax

from ..tvm_glue.abi import handle
from ..tvm_glue.bytecode import Bytecode, Instruction
from ..tvm_glue.relax_reader import arguments, bindings, called, name_of, operands, relax_functions
from ..tvm_glue.runtime_modules import raw_function
from ..tvm_glue.saved_tir import symbol
from .layers.origins import origin_of

_SIZES = {
    "relax.tensor_to_shape": slice(1),
    "vm.builtin.tensor_to_shape": slice(1),
    "relax.dynamic_strided_slice": slice(1, None),
    "relax.nonzero": slice(1),
    "relax.unique": slice(1),
    "relax.run.nonzero": slice(1),
    "relax.run.unique": slice(1),
}
"""The arguments whose values give the shape of the result."""
_READ_NO_VALUES = ("relax.shape_of", "relax.size", "vm.builtin.shape_of")
_SHAPE_INPUTS = "shape_inputs"
"""The attribute that lists them, on a function that has lost its body."""

# How `match_shape` checks a dimension: against a number, or by a slot of the shape heap.
_EQUALS, _STORES, _EQUALS_SLOT = 0, 1, 3


def own_name(param: Any) -> str:
    """The name in the model, which an importer may have changed."""
    origin = origin_of(param)
    return str((origin and origin.name) or param.name)


def shape_inputs(func: Any) -> list[int]:
    """The positions of the inputs whose values set a shape, through any number of operators."""
    if _SHAPE_INPUTS in func.attrs:
        return list(map(int, func.attrs[_SHAPE_INPUTS]))
    found: set[int] = set()
    for var, value in reversed(bindings(func.body)):
        callee = name_of(called(value))
        if found and handle(_output(var, value)) in found and callee not in _READ_NO_VALUES:
            found.update(map(handle, operands(value)))
        if callee in _SIZES:
            found.update(map(handle, operands(relax.Tuple(arguments(value)[_SIZES[callee]]))))
    return [position for position, param in enumerate(func.params) if handle(param) in found]


def _output(var: Any, value: Any) -> Any:
    """What a binding writes. A lowered kernel returns nothing, and is given its output last."""
    direct = type(value) is tvm.ir.Call and type(value.op) is tvm.ir.GlobalVar
    return [var, *operands(value)][-1] if direct and value.ty == tvm.ir.TupleType([]) else var


def signature(name: str, params: Sequence[Any]) -> Any:
    """A Relax function with no body, for which synthetic inputs can be made."""
    body = relax.BlockBuilder().normalize(relax.SeqExpr([], relax.Tuple([])))
    return relax.Function(params, body).with_attr("global_symbol", name)


def signatures_of(lowered: Any) -> dict[str, Any]:
    """The signatures of a lowered module. They hold no constant."""
    found = {}
    for name, func in relax_functions(lowered).items():
        # A scalar may stand in a shape. Any other variable would keep its layers traced.
        params = [
            p if isinstance(p.ty, tvm.ir.PrimType) else relax.Var(own_name(p), p.ty)
            for p in func.params
        ]
        entry = symbol(name, func)
        found[entry] = signature(entry, params).with_attr(_SHAPE_INPUTS, shape_inputs(func))
    return found


def checked_signatures(executable: Any) -> dict[str, Any]:
    """The signatures of an executable, as far as its own checks of its inputs tell them."""
    vm = raw_function(executable, "vm_load_executable")()
    bytecode, found = Bytecode.of(vm), {}
    calls = [call for _, call in bytecode.calls()] if bytecode else []
    heads = str(raw_function(executable, "as_text")()).splitlines()
    for entry in (head[1:-1] for head in heads if head.startswith("@") and head.endswith(":")):
        checks = _InputChecks(call for call in calls if call.function == entry)
        names = (
            str(raw_function(vm, "get_function_param_name")(entry, at))
            for at in range(raw_function(vm, "get_function_arity")(entry))
        )
        params = [relax.Var(name, checks.type_of(f"%{at}")) for at, name in enumerate(names)]
        found[entry] = signature(entry, params)
    return found


class _InputChecks:
    """What one function's bytecode demands of its registers."""

    def __init__(self, calls: Iterable[Instruction]) -> None:
        self._first: dict[tuple[str, ...], Instruction] = {}
        self._symbols: dict[int, Any] = {}
        for call in calls:
            builtin = call.callee.removeprefix("vm.builtin.")
            checked = call.arguments[: 2 if builtin == "tuple_getitem" else 1]
            self._first.setdefault((builtin, *checked), call)

    def type_of(self, register: str) -> Any:
        if check := self._first.get(("check_tuple_info", register)):
            size = _number(check.arguments[1])
            fields = (self._first.get(("tuple_getitem", register, f"i{n}")) for n in range(size))
            return tvm.ir.TupleType([self.type_of(f.result if f else "") for f in fields])
        dims = self._dims(register)
        if ("check_shape_info", register) in self._first:
            return relax.ShapeType(dims)
        if check := self._first.get(("check_prim_value_info", register)):
            return tvm.ir.PrimType(check.dtype)
        check = self._first.get(("check_tensor_info", register))
        if check and check.arguments[1] == "i0":
            dims = []
        return relax.TensorType(dims, (check and check.dtype) or None)

    def _dims(self, register: str) -> list[Any] | None:
        match = self._first.get(("match_shape", register))
        if match is None:
            return None
        numbers = list(map(_number, match.arguments[3:-1]))
        return list(map(self._dim, numbers[::2], numbers[1::2]))

    def _dim(self, code: int, value: int) -> Any:
        if code == _EQUALS:
            return value
        slot = value if code in (_STORES, _EQUALS_SLOT) else -1 - len(self._symbols)
        return self._symbols.setdefault(slot, tvm.tirx.Var(f"n{len(self._symbols)}", "int64"))


def _number(argument: str) -> int:
    return int(argument.removeprefix("i"))
