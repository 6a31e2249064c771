"""One form of a kernel, walked once with its shapes symbolic, and its counts at given values."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from ..core.work import TABLE_DTYPES, Counted, Traits, Use, Work, bits_of, unknown_work
from ..tvm_glue.tir_nodes import Function
from ..tvm_glue.tir_reader import TirReader
from .binding import Binder, Values
from .execution import INTRICATE, Execution, needed_operations, operations
from .footprint import Footprint, footprint, without_shift
from .program import Access, Storage, View, compact_strides
from .sets.algebra import simplify
from .sets.points import Amount
from .sets.regions import value_range
from .sets.terms import ONE, TRUE, ZERO, Table, Term, Var, bounds, wrap
from .sets.traffic import gathers
from .traits import schedule_traits
from .walk import Walker

_SCRATCH_ON_DATA = "the size of an allocation depends on data"


class WalkedKernel:
    """A PrimFunc or a `Function`. The contents of the parameters at `tables` will be known."""

    def __init__(
        self, func: Any, siblings: Mapping[str, Any], tables: frozenset[int] = frozenset()
    ) -> None:
        reader = TirReader()
        sibling = cache(lambda name: reader.function(siblings[name]) if name in siblings else None)
        walker = Walker(func if isinstance(func, Function) else reader.function(func), sibling)
        self.views = walker.parameter_views
        self.tables = {at: Var(self.views[at].storage.name) for at in tables}
        walker.tables = {self.views[at]: symbol for at, symbol in self.tables.items()}
        self.program, self.binder = walker.walk(), Binder(walker)
        by_storage: dict[Storage, list[Access]] = defaultdict(list)
        for access in self.program.accesses:
            if access.view.storage.parameter is not None:
                by_storage[access.view.storage].append(access)
        self._accesses = {s: without_shift(a, self.binder.sizes) for s, a in by_storage.items()}
        self._decisive = {term for term in self._decisive_terms() if _symbols_in(term)}

    def _decisive_terms(self) -> Iterator[Term]:
        """Those that must have a value for a call to be counted."""
        for scope in self.program.scopes:
            yield from (scope.trips, *_static_conditions(scope.condition or TRUE))
        yield from (bits for _, bits in self.program.scratch.values())
        for accesses in self._accesses.values():
            for access in accesses:
                yield from access.index
                view = access.view
                if view != accesses[0].view or view.storage.bits is None or view.base.free:
                    yield view.address(access.index)

    def control_terms(self) -> Iterator[Term]:
        """Its trips, conditions, sizes of scratch, and indices."""
        for scope in self.program.scopes:
            yield from (scope.trips, scope.condition or scope.trips)
        yield from (bits for _, bits in self.program.scratch.values())
        yield from (term for access in self.program.accesses for term in access.index)

    def unbound(self, values: Values) -> set[Var]:
        """The symbols that the counts depend on and that have no value."""
        terms = (simplify(term, {}, values) if values else term for term in self._decisive)
        return {symbol for term in terms for symbol in _symbols_in(term)}

    def integer_inputs(self) -> frozenset[int]:
        """The integer tensors that it only reads, if data sets any of its `control_terms`."""
        integers = (at for at, view in self.views.items() if view.dtype in TABLE_DTYPES)
        on_data = any(term.data for term in self.control_terms())
        return frozenset(filter(self.only_reads, integers) if on_data else ())

    def only_reads(self, at: int) -> bool:
        """Whether a parameter is a compact tensor of scalars, which it reads and never writes."""
        view = self.views[at]
        compact = view.bits == bits_of(view.dtype) and view.storage.bits is not None
        return compact and self._use(at) == Use(None, 0)

    def table_values(self, contents: Mapping[int, Any]) -> Values:
        return {var: wrap("table", tag=Table(contents[at])) for at, var in self.tables.items()}

    def count(self, values: Values) -> Counted:
        program, positions = self.program, range(len(self.binder.parameters))
        if missing := self.unbound(values):
            reason = f"the value of {self.binder.describe_unbound(missing)} is not known"
            uses = tuple(map(self._use, positions))
            return Counted(unknown_work(reason), Traits(uses, program.opaque))
        execution = Execution(program, values)
        footprints = {s: footprint(accesses, execution) for s, accesses in self._accesses.items()}
        total, needed = execution.total(), needed_operations(execution)
        scratch = self._scratch_bytes(execution)
        obstacle = execution.obstacle() or (_SCRATCH_ON_DATA if scratch is None else None)
        if any(None in (f.read, f.written) for f in footprints.values()):
            obstacle = obstacle or "an index depends on data, and the buffer's size is not known"
        uses = tuple(self._use(at, footprints, bounds_allowed=not obstacle) for at in positions)
        traits = schedule_traits(execution, needed.useful, total, uses)
        if obstacle:
            return Counted(unknown_work(obstacle), traits)
        inexact_reasons = execution.inexact_reasons
        inexact_reasons += filter(None, (f.inexact_reason for f in footprints.values()))
        if any(execution.runs(a.scope) for a in program.accesses if gathers(a.index)):
            inexact_reasons.append("an index depends on data")
        if not needed.exact:
            inexact_reasons.append(INTRICATE)
        # Where data chooses an arm, the total has only the larger, and may be the better bound.
        useful, hoisted = (
            min(n, operations(total)) for n in map(operations, (needed.useful, needed.hoisted))
        )
        work = Work(
            flops=total["flops"],
            special_ops=total["special_ops"],
            int_ops=total["int_ops"],
            bytes=sum((use.read_bytes or 0) + (use.written_bytes or 0) for use in uses),
            scratch_bytes=scratch,
            accessed_bytes=_whole_bytes(total["accessed_bits"]),
            quality="upper_bound" if inexact_reasons else "exact",
            reason=inexact_reasons[0] if inexact_reasons else None,
            useful_ops=useful,
        )
        stored = [(total[s], f.written) for s, f in footprints.items() if total[s] and f.written]
        stores_once = bool(stored) and all(bits <= distinct.value for bits, distinct in stored)
        traits = replace(
            traits,
            varying_special_ops=min(needed.hoisted["special_ops"], total["special_ops"]),
            recomputed_ops=max(hoisted - useful, 0),
            recomputed_special_ops=needed.hoisted["special_ops"] - needed.useful["special_ops"],
            elementwise=stores_once and not program.reduces,
        )
        return Counted(work, traits)

    def intermediates(self, values: Values) -> list[tuple[Footprint, int | None]]:
        """What it reads and writes of each allocation in global memory, and that one's bytes.

        An allocation inside a loop is a new one in each trip.
        """
        execution, found = Execution(self.program, values), []
        by_storage: dict[Storage, list[Access]] = defaultdict(list)
        for access in self.program.accesses:
            if access.view.storage.parameter is None and access.scope in execution.places:
                by_storage[access.view.storage].append(access)
        for storage, accesses in by_storage.items():
            view, place = accesses[0].view, execution.places[accesses[0].scope]
            bits = place.resolve(compact_strides((ONE, *view.shape))[0] * view.bits).value
            whole, own = replace(storage, bits=ZERO), []
            for access in accesses:
                loops = access.scope.loops[: storage.level]
                shape = (*(loop.trips for loop in loops), *access.view.shape)
                view = View(whole, ZERO, access.view.bits, shape, compact_strides(shape))
                index = (*(loop.position for loop in loops), *access.index)
                own.append(replace(access, view=view, index=index))
            found.append((footprint(own, execution), bits and _whole_bytes(bits)))
        return found

    def _scratch_bytes(self, execution: Execution) -> int | None:
        total = 0
        for scope, bits in self.program.scratch.values():
            if execution.runs(scope):
                place = execution.places[scope]
                size = place.resolve(bits)
                if not size.data:
                    total += _whole_bytes(max(value_range(place.domain, size)[1], 0))
                elif math.isinf(most := bounds(size, place.domain.ranges)[1]):
                    return None
                else:
                    total += _whole_bytes(int(most))
                    execution.inexact_reasons.append(_SCRATCH_ON_DATA)
        return total

    def _use(
        self,
        at: int,
        footprints: Mapping[Storage, Footprint] | None = None,
        bounds_allowed: bool = False,
    ) -> Use:
        """What a call does to an argument; without `footprints`, what the text alone tells."""
        if at not in self.views:
            return Use()
        storage = self.views[at].storage
        if (storage.escapes or self.program.unreadable) and not bounds_allowed:
            return Use(None, None)
        if footprints is None:
            kinds = {access.writes for access in self._accesses.get(storage, ())}
            return Use(None if False in kinds else 0, None if True in kinds else 0)

        def in_bytes(bits: Amount | None) -> int | None:
            return _whole_bytes(bits.value) if bits and (bits.exact or bounds_allowed) else None

        found = footprints.get(storage, Footprint())
        return Use(in_bytes(found.read), in_bytes(found.written))


def _symbols_in(term: Term) -> list[Var]:
    return [variable for variable in term.free if variable.level == 0]


def _static_conditions(condition: Term) -> Iterator[Term]:
    """The parts that are free of data. The others can go either way, whatever their scalars."""
    atom = condition.atom
    if not condition.data:
        yield condition
    elif atom is not None and atom.op in ("and", "or"):
        for part in atom.args:
            yield from _static_conditions(part)


def _whole_bytes(bits: int) -> int:
    return -(-bits // 8)
