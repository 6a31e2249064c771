"""Replays a logged run on its bytecode's registers, which tells when the VM frees each storage.

The hook sees no such thing: the VM frees memory by overwriting the last register that leads to it.
"""

import collections
from dataclasses import dataclass, field

from ...tvm_glue.bytecode import Instruction
from .kinds import uses_cache
from .liveness import Held, Liveness, Span
from .run import CallPattern, Entry
from .sites import CallMap

MOST_CALLS = 1 << 20
_NO_BYTECODE = "this TVM's VM is not laid out as we expect"
_CUT = "the run makes more calls than are kept in order"

_Holds = frozenset[Held]


@dataclass
class _Activation:
    """A Relax function that is running."""

    function: str
    pc: int = -1
    registers: dict[str, _Holds] = field(default_factory=dict)


def follow_first_run(entry: Entry) -> Liveness:
    assert entry.source is not None and entry.first.in_order is not None
    code, first = entry.source.code, entry.first
    machine = _Registers(code)
    liveness, calls = machine.liveness, first.calls // first.runs
    if code.bytecode is None:
        liveness.unknown = _NO_BYTECODE
    elif min(len(entry.first.in_order), MOST_CALLS) < calls:
        liveness.unknown = _CUT
    for span in code.bytecode.constants if code.bytecode else ():
        liveness.add_constant(Span(span.start, len(span)))
    for pattern, pc, addresses in entry.first.in_order.steps(MOST_CALLS):
        if liveness.unknown:
            liveness.calls.append((pattern.stats, pc))
            if len(liveness.calls) == calls:
                break
        elif machine.step(pattern, pc, addresses) and first.runs > 1:
            break  # A time_evaluator's other runs follow.
    return liveness


class _Registers:
    def __init__(self, code: CallMap) -> None:
        self.liveness, self._code = Liveness(), code
        self._stack: list[_Activation] = []
        self._references: collections.Counter[Held] = collections.Counter()
        self._returned: _Holds = frozenset()
        """By a Relax function, whose own call is logged next."""
        self._objects: set[Held] = set()
        """What externs returned that is no tensor. Tensors may yet be taken out of it."""

    def step(self, pattern: CallPattern, pc: int, addresses: dict[int, int]) -> bool:
        """Returns whether it was the last call of the outermost function."""
        tensors = dict(zip(addresses, map(Span, addresses.values(), pattern.sizes), strict=True))
        site = self._code.site_of(pc, in_cache=pattern.stats.in_cache)
        if pattern.stats.in_cache:  # The instruction itself is logged after its kernels.
            self.liveness.add_call(pattern.stats, pc, site, tensors, on_cpu=pattern.on_cpu)
            return False
        call, stack = self._code.instructions[pc], self._stack
        if not stack or stack[-1].function != call.function or pc <= stack[-1].pc:
            stack.append(_Activation(call.function))  # Bytecode never jumps back.
        frame = stack[-1]
        frame.pc, registers = pc, frame.registers
        given = self._returned.union(*filter(None, map(registers.get, call.arguments)))
        result = self._result(pattern, pc, call, given, tensors.get(-1))
        self.liveness.add_call(pattern.stats, pc, site, tensors, on_cpu=pattern.on_cpu)
        self._references.update(result)
        if call.result == "%void":
            self._drop(result)
        else:
            self._drop(registers.get(call.result, ()))
            registers[call.result] = result
        self._drop(self._returned)
        self._returned = frozenset()
        if call.returned:
            self._returned = stack.pop().registers.pop(call.returned, frozenset())
            for holds in registers.values():
                self._drop(holds)
        return not stack

    def _result(
        self, pattern: CallPattern, pc: int, call: Instruction, given: _Holds, tensor: Span | None
    ) -> _Holds:
        """The memory that a call's result keeps alive."""
        liveness, kind = self.liveness, pattern.stats.kind
        if pattern.elements is not None:
            return frozenset(
                [liveness.allocate(self._code.storage_bytes(pc, pattern.elements) or 0)]
            )
        makes = kind in ("extern", "copy") and not uses_cache(call.callee)
        if tensor is None:
            if not makes or call.result == "%void":
                return given if kind == "vm" and not uses_cache(call.callee) else frozenset()
            self._objects.add(made := liveness.allocate())
            return given | {made}
        if kind == "alloc":
            held = next(iter(given), None)
        elif liveness.is_known(tensor.address):
            return frozenset(filter(None, [liveness.holder(tensor.address)]))
        else:
            held = liveness.allocate() if makes else next(iter(given & self._objects), None)
        if held is None:
            return frozenset()
        liveness.place(held, tensor)
        return frozenset([held])

    def _drop(self, holds: _Holds | tuple[()]) -> None:
        for held in holds:
            self._references[held] -= 1
            if not self._references[held]:
                del self._references[held]
                self.liveness.release(held)
