"""Copies TVM's TIR nodes into ours. All differences between 0.26 and 0.27 in them are here."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import tvm

from ..core.errors import RooflineError
from .tir_nodes import Function, Layout, Loop, Node, Step, run

_BINARY = "Add Sub Mul Div Mod FloorDiv FloorMod Min Max EQ NE LT LE GT GE And Or"
# Class name: our name for it, and the fields that hold its operands.
_PLAIN: dict[str, tuple[str, tuple[str, ...]]] = {
    **{name: (name.lower(), ("a", "b")) for name in _BINARY.split()},
    "Not": ("not", ("a",)),
    "Cast": ("cast", ("value",)),
    "Select": ("select", ("condition", "true_value", "false_value")),
    "Ramp": ("ramp", ("base", "stride")),
    "Broadcast": ("broadcast", ("value",)),
    "Let": ("let", ("var", "value", "body")),
    "Bind": ("bind", ("var", "value")),
    "IfThenElse": ("if", ("condition", "then_case", "else_case")),
    "Evaluate": ("evaluate", ("value",)),
    "AssertStmt": ("evaluate", ("condition",)),
    "AllocBuffer": ("allocate", ("buffer",)),
    "DeclBuffer": ("declare", ("buffer", "data")),
    "Return": ("return", ("value",)),
    "Break": ("jump", ()),
    "Continue": ("jump", ()),
}
# Nodes in 0.27, calls in 0.26.
_BITWISE = {f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor", "Not")}
_BITWISE |= {"LShift": "shift_left", "RShift": "shift_right"}
_RENAMED_CALLS = {
    "ptx_legacy.mma": "mma",
    "ptx.mma_legacy": "mma",
    "ptx_legacy.ldmatrix": "ldmatrix",
    "ptx.ldmatrix_legacy": "ldmatrix",
    "mma_store_legacy": "mma_store",
    "mma_fill_legacy": "mma_fill",
    "cuda.atomic_add": "atomic_add",
}
_WGMMA = re.compile(r"ptx\.wgmma_\w+_[sr]s")
_LOOP_KINDS = ("serial", "parallel", "vectorized", "unrolled")
_NOTHING = Node("seq")
_ZERO, _ONE = (Node("const", tag=n, dtype="int32") for n in (0, 1))


def require_prim_func(func: Any) -> None:
    if not isinstance(func, tvm.tirx.PrimFunc):
        raise RooflineError(
            f"Expected a PrimFunc, but got {type(func).__name__}. Pass one function, such as "
            'mod["main"] or sch.mod["main"]; for a whole module use profile() or estimate().'
        )


def _element_type(ty: Any) -> tuple[str, int]:
    """The type of one lane, and the lanes: 0 where only the hardware knows how many."""
    if type(ty).__name__ != "PrimType":
        return "handle", 1
    name = str(ty.dtype)
    vector = re.fullmatch(r"(.+?)x(vscalex)?(\d+)", name)
    if vector is None:
        return name, 1
    return vector[1], 0 if vector[2] else int(vector[3])


class TirReader:
    """Copies TVM's nodes into ours. One reader gives each variable one `Node`."""

    def __init__(self) -> None:
        self.variables: dict[Any, Node] = {}
        """Our node for each of TVM's variables that has been read."""
        self._types: dict[Any, tuple[str, int]] = {}
        self._changed: list[Node] = []

    def function(self, func: Any, *, body: bool = True) -> Function:
        parameters = run(self._all(func.params))
        return Function(parameters, run(self._read(func.body)) if body else _NOTHING)

    def expression(self, expr: Any) -> Node:
        return run(self._read(expr))

    def substitute(self, func: Any, values: Mapping[Node, int | float]) -> Any:
        """`func` with constants for some variables that this reader has read, and as many
        parameters as before."""
        constants = {
            var: tvm.tirx.const(values[node], node.dtype)
            for var, node in self.variables.items()
            if node in values
        }
        # TVM substitutes only parameters, and drops them: an unused twin keeps each one's place.
        kept = [type(p)(p.name, p.ty) if p in constants else p for p in func.params]
        widened = tvm.tirx.PrimFunc([*kept, *constants], func.body, func.ret_type, attrs=func.attrs)
        return widened.specialize(constants)

    def _all(self, nodes: Iterable[Any]) -> Step[tuple[Node, ...]]:
        copies = []
        for node in nodes:
            copies.append((yield self._read(node)))
        return tuple(copies)

    def _type(self, node: Any) -> tuple[str, int]:
        ty = getattr(node, "ty", None)
        key = getattr(ty, "dtype", None) if type(ty).__name__ == "PrimType" else None
        if key not in self._types:
            self._types[key] = _element_type(ty)
        return self._types[key]

    def _read(self, node: Any) -> Step[Node]:
        kind = type(node).__name__
        if kind == "Var":
            variable = self.variables.get(node) or (yield self._variable(node))
            if variable.op != "var":
                self._changed.append(variable)
            return variable
        if kind in ("IntImm", "FloatImm"):
            return Node("const", (), node.value, *self._type(node))
        if kind in _PLAIN:
            op, fields = _PLAIN[kind]
            operands = yield self._all([getattr(node, field) for field in fields])
            return Node(op, operands, None, *self._type(node))
        if kind in ("BufferLoad", "TensorLoad", "BufferStore"):
            return (yield from self._access(node, kind))
        if kind == "For":
            binding = node.thread_binding
            how = _LOOP_KINDS[node.kind] if binding is None else str(binding.thread_tag)
            head = [node.loop_var, node.min, node.extent, _ONE if node.step is None else node.step]
            return (yield from self._loop("for", how, head, node.body))
        if kind == "While":
            return (yield from self._loop("while", "serial", [node.condition], node.body))
        if kind == "SeqStmt":
            return Node("seq", (yield self._all(node.seq)))
        if kind == "AttrStmt":
            return (yield from self._attribute(node))
        if kind == "Call":
            return (yield from self._call(node))
        if kind in _BITWISE:
            operands = yield self._all([node.a] if kind == "BitwiseNot" else [node.a, node.b])
            return Node("call", operands, _BITWISE[kind], *self._type(node))
        if kind == "Shuffle":
            return Node("shuffle", (yield self._all(node.vectors)), None, *self._type(node))
        if kind == "StringImm":
            return Node("string", tag=str(node.value))
        if kind == "Node":
            return node  # type: ignore[no-any-return]
        return _NOTHING if node is None else Node("unknown", tag=kind)

    def _variable(self, var: Any) -> Step[Node]:
        ty, name = var.ty, str(var.name)
        if type(ty).__name__ == "BufferType":
            shape, strides = (yield self._all(ty.shape)), (yield self._all(ty.strides))
            offset = _ZERO if ty.elem_offset is None else (yield self._read(ty.elem_offset))
            layout = Layout(name, str(ty.storage_scope), shape, strides, offset)
            node = Node("buffer", (), layout, *_element_type(ty.dtype))
        else:
            dtype, lanes = self._type(var)
            node = Node("pointer" if dtype == "handle" else "var", (), name, dtype, lanes)
        self.variables[var] = node
        return node

    def _access(self, node: Any, kind: str) -> Step[Node]:
        var = node.source if kind == "TensorLoad" else node.buffer
        if type(var).__name__ != "Var":
            return Node("unknown", tag=f"{kind} of a {type(var).__name__}")
        buffer = self.variables.get(var) or (yield self._variable(var))
        indices = yield self._all(node.indices)
        masked = getattr(node, "predicate", None) is not None
        if kind != "BufferStore":
            return Node("load", (buffer, *indices), masked, *self._type(node))
        self._changed.append(buffer)
        value = yield self._read(node.value)
        return Node("store", (buffer, value, *indices), masked, value.dtype, value.lanes)

    def _loop(self, op: str, kind: str, head: list[Any], body: Any) -> Step[Node]:
        start = len(self._changed)
        parts = yield self._all([*head, body])
        changes = frozenset(self._changed[start:])
        self._changed[start:] = changes
        return Node(op, parts, Loop(kind, changes))

    def _attribute(self, node: Any) -> Step[Node]:
        key, about = str(node.attr_key), node.node
        if key in ("thread_extent", "virtual_thread"):
            head = [about.var, _ZERO, node.value, _ONE]
            return (yield from self._loop("for", str(about.thread_tag), head, node.body))
        if key == "reduce_scope":
            combined = yield self._all([*about.lhs, *about.rhs])
            return Node("reducer", (yield self._all([node.body, *about.result])), combined)
        return (yield from self._read(node.body))

    def _call(self, node: Any) -> Step[Node]:
        operands = yield self._all(node.args)
        if type(node.op).__name__ == "GlobalVar":
            return Node("invoke", operands, str(node.op.name_hint), *self._type(node))
        name = str(node.op.name).removeprefix("tirx.").removeprefix("prim.")
        name = _RENAMED_CALLS.get(name, name)
        if name == "address_of" and operands[0].op == "load":
            self._changed.append(operands[0].args[0])
        if _WGMMA.fullmatch(name) and (call := _wgmma(name, operands)):
            self._changed += (load.args[0] for load in call.args[3].args)
            return call
        if name in ("call_llvm_intrin", "call_llvm_pure_intrin") and operands[0].op == "const":
            intrinsic = tvm.get_global_func("target.llvm_get_intrinsic_name")(operands[0].tag)
            name, operands = str(intrinsic), operands[1:]
        return Node("call", operands, name, *self._type(node))


def _wgmma(name: str, operands: tuple[Node, ...]) -> Node | None:
    """Rewrite a wgmma call's operands as (shape, sum type, input type, accumulators, the rest).

    Return None if it is predicated, or has a form that we do not know.
    """
    words = [node.tag for node in operands if node.op == "string"]
    values = [node for node in operands if node.op != "string"]
    if "mma_async" in name:  # 0.26
        (inputs, sums), shape = words, "m{}n{}k{}".format(*(node.tag for node in values[:3]))
    elif "pred" in words[-1].split(","):
        return None
    else:
        shape, sums, inputs, *_ = (word for word in words if re.search(r"\d", word))
    if not (columns := re.fullmatch(r"m64n(\d+)k\d+", shape)):
        return None
    count = int(columns[1]) // (4 if sums.endswith("16") else 2)
    start = len(values) - count if "mma_async" in name else 0
    registers, others = values[start : start + count], values[:start] + values[start + count :]
    if any(node.op != "load" for node in registers):
        return None
    form = (Node("string", tag=word) for word in (shape, sums, inputs))
    return Node("call", (*form, Node("seq", tuple(registers)), *others), "wgmma")
