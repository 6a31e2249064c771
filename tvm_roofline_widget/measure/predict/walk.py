"""Steps through lowered Relax functions as the VM would, without running a kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import relax

from ...core.errors import RooflineError
from ...core.layers import CallSites
from ...core.rows import Kind
from ...models.layers.sites import site_bindings
from ...tvm_glue.saved_tir import symbol
from ..capture.kinds import CUDA_GRAPH, INVOKE_CLOSURE, TO_DEVICE, is_generated, uses_cache
from ..capture.log_reader import inside
from .builtins import Builtins, MismatchError
from .cache import WalkedCache
from .memory import Memory, learn_symbols
from .prediction import BRANCH, NOWHERE, RECURSION, Location, Prediction
from .scalars import call_generated, evaluate
from .values import Closure, Shape, Tensor, either

Variables = dict[Any, Any]

# Each level takes up to ten of the thousand frames that Python allows.
_DEEPEST = 64
_MOST_CALLS = 2_000_000
_OPERATORS = {f"relax.vm.alloc_{x}": f"vm.builtin.alloc_{x}" for x in ("storage", "tensor")}

_UNSEEN_CALLEE = (
    "Which function a call reaches depends on data, so the kernels behind it are missing. "
    "Only a run can tell: `profile` the module on a CPU, with real inputs."
)


@dataclass
class _Frame:
    name: str
    open_branches: int
    cut_short: bool = False


class Walk:
    """Records each call that the VM would make, its own bookkeeping included."""

    def __init__(
        self, module: Any, memory: Memory, prediction: Prediction, sites: CallSites
    ) -> None:
        self._functions = {var.name_hint: func for var, func in module.functions_items()}
        self._functions |= {symbol(name, func): func for name, func in self._functions.items()}
        self._memory, self._prediction = memory, prediction
        self.builtins = Builtins(memory, prediction.bad_values)
        self._unlocated = dict(sites)
        self._locations: dict[Any, Location] = {}
        """By the variable that a call is bound to."""
        self._frames: list[_Frame] = []
        self._open_branches = 0
        """How many undecided branches we are inside."""

    def enter(self, name: str, arguments: Sequence[Any]) -> Any:
        """Walk a Relax function, and return what is known of its result."""
        earlier = [frame for frame in self._frames if frame.name == name]
        if earlier and (
            earlier[-1].open_branches < self._open_branches
            or len(self._frames) >= _DEEPEST
            or len(self._prediction.recorded) >= _MOST_CALLS
        ):
            earlier[0].cut_short = True
            return None
        function = self._functions[name]
        if sites := self._unlocated.pop(name, None):
            variables = site_bindings(function)
            for pc, site in enumerate(sites, len(self._locations)):
                self._locations[variables[site.callee].popleft()] = Location(pc, site)
        scope: Variables = {}
        for param, value in zip(function.params, arguments, strict=True):
            learn_symbols(value, param.ty, scope)
            scope[param] = self._memory.typed(value, param.ty, scope) if value is None else value
        first = len(self._prediction.recorded)
        self._frames.append(_Frame(name, self._open_branches))
        result = self._value(function.body, scope)
        if self._frames.pop().cut_short:
            self._prediction.mark_uncertain(self._prediction.recorded[first:], RECURSION)
        return result

    def _value(self, expr: Any, scope: Variables) -> Any:
        if isinstance(expr, tvm.ir.Var):
            return scope.get(expr)
        kind = type(expr).__name__
        if kind == "IntImm":  # Most operands are, and `evaluate` is slow to start.
            return int(expr.value)
        if kind == "Call":
            return self._call_site(expr, scope, NOWHERE)
        if kind == "SeqExpr":
            for block in expr.blocks:
                for binding in block.bindings:
                    self._bind(binding, scope)
            return self._value(expr.body, scope)
        if kind == "If":
            return self._branch(expr, scope)
        if kind == "Tuple":
            return self._call("vm.builtin.make_tuple", [self._value(f, scope) for f in expr.fields])
        if kind == "TupleGetItem":
            fields = self._value(expr.tuple_value, scope)
            return self._call("vm.builtin.tuple_getitem", [fields, expr.index])
        if kind == "ShapeExpr":
            return Shape(tuple(self._value(extent, scope) for extent in expr.values))
        if kind == "GlobalVar":
            return Closure(symbol(expr.name_hint, self._functions.get(expr.name_hint)))
        if kind == "ExternFunc":
            return Closure(str(expr.global_symbol))
        if kind in ("Constant", "GenericConst", "StringImm", "DataTypeImm"):
            return self._memory.weight(expr.data if kind == "Constant" else expr.value)
        return evaluate(expr, scope)

    def _bind(self, binding: Any, scope: Variables) -> None:
        expr = binding.value
        if type(expr).__name__ == "Call":
            value = self._call_site(expr, scope, self._locations.get(binding.var, NOWHERE))
        else:
            value = self._value(expr, scope)
        if isinstance(expr, tvm.ir.Var):
            self._call("vm.builtin.copy", [value])
        if isinstance(binding, relax.MatchCast):
            learn_symbols(value, binding.ty, scope)
        scope[binding.var] = self._memory.typed(value, binding.var.ty, scope)

    def _branch(self, expr: Any, scope: Variables) -> Any:
        taken = self._call("vm.builtin.read_if_cond", [self._value(expr.cond, scope)])
        if taken is not None:
            result = self._value(expr.true_branch if taken else expr.false_branch, scope)
        else:
            self._open_branches += 1
            arms = [self._value(arm, dict(scope)) for arm in (expr.true_branch, expr.false_branch)]
            self._open_branches -= 1
            result = either(*arms)
        return self._call("vm.builtin.copy", [result])

    def _call_site(self, call: Any, scope: Variables, location: Location) -> Any:
        callee, operands = call.op, call.args
        if isinstance(callee, tvm.ir.Op):
            if callee.name == "relax.call_builtin_with_ctx":
                callee, operands = operands[0], operands[1].fields
            elif callee.name == "relax.null_value":
                return None
            elif callee.name == "relax.vm.kill_object":
                scope.pop(operands[0], None)
                return self._call("vm.builtin.null_value", [])
            elif callee.name in _OPERATORS:
                values = [self._value(operand, scope) for operand in operands]
                return self._call(_OPERATORS[callee.name], values)
            else:
                raise RooflineError(
                    f"TVM cannot compile the module: the pipeline leaves {callee.name} unlowered. "
                    "Legalise that operator, or leave pipeline= out."
                )
        function = self._value(callee, scope)
        arguments = [self._value(operand, scope) for operand in operands]
        if not isinstance(function, Closure):
            return self._invoke(function, arguments)
        return self._call(function.name, [*arguments, *function.captured], location)

    def _call(self, name: str, arguments: Sequence[Any], location: Location = NOWHERE) -> Any:
        """One call instruction of the VM."""
        function = self._functions.get(name)
        is_relax = isinstance(function, relax.Function)
        result, dispatches, certain = None, is_relax, not self._open_branches
        if is_relax:
            result = self.enter(name, arguments)
        elif name == INVOKE_CLOSURE:
            result = self._invoke(arguments[0], arguments[1:])
        elif name.startswith(CUDA_GRAPH):
            captured = arguments[1] if isinstance(arguments[1], tuple) else ()
            result = self._invoke(arguments[0], captured)
        elif uses_cache(name) and arguments and isinstance(arguments[0], WalkedCache):
            place = Location(location.pc, inside(location.site))
            for kernel, values, tables in arguments[0].call(name, arguments[1:]):
                self._prediction.record(kernel, values, None, place, certain, cache_tables=tables)
                dispatches = True
        elif function is None:
            result = self._builtin(name, arguments)
        elif is_generated(name):
            result = call_generated(function, arguments)
        kind: Kind | None = "vm" if dispatches else None
        stats = self._prediction.record(name, arguments, result, location, certain, kind)
        if name == TO_DEVICE and isinstance(result, Tensor):
            stats.on_cpu &= result.on_cpu
        return result

    def _invoke(self, function: Any, arguments: Sequence[Any]) -> Any:
        if not isinstance(function, Closure):
            self._prediction.run.note(_UNSEEN_CALLEE)
            self._prediction.mark_uncertain([], BRANCH)
            return None
        is_relax = isinstance(self._functions.get(function.name), relax.Function)
        route = self.enter if is_relax else self._call
        return route(function.name, [*arguments, *function.captured])

    def _builtin(self, name: str, arguments: Sequence[Any]) -> Any:
        try:
            return self.builtins.call(name, arguments)
        except MismatchError as error:
            if self._open_branches:
                return None  # This arm may be one that such shapes never take.
            raise RooflineError(
                f"The inputs do not fit the module: {error}. Give shapes and types that agree."
            ) from None
