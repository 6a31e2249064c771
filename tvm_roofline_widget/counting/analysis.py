"""Analyses a lowered kernel once, and counts it at any shapes."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from ..core.errors import RooflineError
from ..core.work import (
    TABLE_DTYPES,
    Argument,
    Counted,
    Tables,
    TensorSpec,
    Traits,
    Use,
    Work,
    bits_of,
    unknown_work,
)
from ..tvm_glue.tir_nodes import Function
from ..tvm_glue.tir_reader import TirReader
from .binding import Binder, Values
from .dead_elements import live_iterations
from .execution import INTRICATE, Execution
from .footprint import Footprint, footprint, without_shift
from .index_check import Hazard, IndexCheck
from .plain_form import plain_form
from .program import Access, Storage
from .redundancy import needed_operations, operations
from .sets.algebra import simplify
from .sets.domain import TooLargeError
from .sets.points import Amount
from .sets.regions import value_range
from .sets.terms import Table, Term, Var, bounds, wrap
from .sets.traffic import gathers
from .traits import is_elementwise, schedule_traits
from .walk import Walker

_UNKNOWN_USE = Use(None, None)
_NO_NUMBERS = np.zeros(1, np.int64)


class KernelAnalysis:
    """A PrimFunc as it is just before its buffers are flattened."""

    def __init__(
        self,
        lowered_func: Any,
        siblings: Mapping[str, Any] | None = None,
        earlier: Sequence[Any] = (),
        with_blocks: Any = None,
    ) -> None:
        """`earlier` holds the forms, also lowered, that it had before it was scheduled.

        `with_blocks` is the function as it was before it was lowered.
        """
        self.counted_scalars: frozenset[int] = frozenset()
        """The positions of the scalar parameters that the counts depend on."""
        self._analysis: _Analysis | None = None
        self._source = lowered_func, siblings or {}, earlier, _plain_analysis(with_blocks)
        self._with_tables: dict[frozenset[int], _Analysis] = {}
        try:
            self._analysis = _Analysis(*self._source)
            self.counted_scalars = self._analysis.counted_scalars()
        except Exception as error:  # a kernel that we cannot read must keep its timed row
            self._failure = _explain(error)

    @cached_property
    def tables(self) -> frozenset[int]:
        """The positions of the integer inputs whose contents set its trips, branches or indices."""
        if self._analysis is None or not (inputs := self._analysis.integer_inputs()):
            return frozenset()
        try:
            return self._knowing(inputs).needed_tables()
        except Exception:
            return frozenset()

    def needed_of(self, read: Tables) -> Tables:
        return tuple(table for table in read if table[0] in self.tables)

    def evaluate(self, arguments: Sequence[Argument], tables: Tables = ()) -> Counted:
        """The counts of one call. Never raises: what cannot be counted is "unknown"."""
        if self._analysis is None:
            return _unanalysable(self._failure, len(arguments))
        try:
            analysis = self._knowing(frozenset(dict(tables))) if tables else self._analysis
            contents = analysis.table_values(arguments, tables)
            return analysis.count(lambda binder: binder.from_arguments(arguments), contents)
        except Exception as error:
            return _unanalysable(_explain(error), len(arguments))

    def hazards(
        self, arguments: Sequence[Argument], contents: Mapping[int, Any], doubtful: Collection[int]
    ) -> list[Hazard]:
        """What may go wrong in a call, for the values of the inputs at `doubtful`. Never raises.

        `contents` has the arrays of integer tensors, by position. The others could hold anything.
        """
        if self._analysis is None:
            return [Hazard(self._failure, frozenset(doubtful))]
        try:
            known = frozenset(filter(self._analysis.only_reads, contents))
            return self._knowing(known).hazards(arguments, contents, doubtful)
        except Exception as error:
            return [Hazard(_explain(error), frozenset(doubtful))]

    def _knowing(self, tables: frozenset[int]) -> "_Analysis":
        if tables not in self._with_tables:
            self._with_tables[tables] = _Analysis(*self._source, tables)
        return self._with_tables[tables]


class _Analysis:
    """The same, for callers that want to hear of errors."""

    def __init__(
        self,
        lowered_func: Any,
        siblings: Mapping[str, Any],
        earlier: Sequence[Any] = (),
        plain: "_Analysis | None" = None,
        tables: frozenset[int] = frozenset(),
    ) -> None:
        """`plain` analyses its `plain_form`. The parameters at `tables` will be known."""
        self._plain = plain
        self._earlier = [_Analysis(func, siblings) for func in earlier]
        reader = TirReader()

        @cache
        def sibling(name: str) -> Function | None:
            return reader.function(siblings[name]) if name in siblings else None

        is_read = isinstance(lowered_func, Function)
        function = lowered_func if is_read else reader.function(lowered_func)
        walker = Walker(function, sibling)
        self._views = {at: view for at, view in enumerate(walker.views) if view}
        self._tables = {at: Var(self._views[at].storage.name) for at in tables}
        walker.tables = {self._views[at]: symbol for at, symbol in self._tables.items()}
        self._program = walker.walk()
        self.binder = Binder(function, walker)
        self._storages = [view.storage if view else None for view in walker.views]
        by_storage: dict[Storage, list[Access]] = defaultdict(list)
        for access in self._program.accesses:
            if access.view.storage.parameter is not None:
                by_storage[access.view.storage].append(access)
        self._accesses = {s: without_shift(a, self.binder.sizes) for s, a in by_storage.items()}
        self._decisive = {term for term in self._decisive_terms() if self._symbols_in(term)}

    def _symbols_in(self, term: Term) -> list[Var]:
        return [variable for variable in term.free if variable.level == 0]

    def _decisive_terms(self) -> Iterator[Term]:
        for scope in self._program.scopes:
            yield scope.trips
            if scope.condition is not None:
                yield from _static_conditions(scope.condition)
        yield from (bits for _, bits in self._program.scratch.values())
        for accesses in self._accesses.values():
            for access in accesses:
                yield from access.index
                view = access.view
                if view != accesses[0].view or view.storage.bits is None or view.base.free:
                    yield view.address(access.index)

    def counted_scalars(self) -> frozenset[int]:
        needed = {v for term in self._decisive for v in self._symbols_in(term)}
        symbols = map(self.binder.symbols.get, self.binder.parameters)
        return frozenset(number for number, symbol in enumerate(symbols) if symbol in needed)

    def integer_inputs(self) -> frozenset[int]:
        """Those that it only reads, if data sets any of its trips, branches or indices."""
        if not any(term.data for term in self._steering_terms()):
            return frozenset()
        return frozenset(
            at
            for at, view in self._views.items()
            if view.dtype in TABLE_DTYPES and self.only_reads(at)
        )

    def only_reads(self, at: int) -> bool:
        """Whether a parameter is a compact tensor of scalars, which it reads and never writes."""
        view = self._views[at]
        compact = view.bits == bits_of(view.dtype) and view.storage.bits is not None
        return compact and self._possible_use(view.storage) == Use(None, 0)

    def hazards(
        self, arguments: Sequence[Argument], contents: Mapping[int, Any], doubtful: Collection[int]
    ) -> list[Hazard]:
        values = self.binder.from_arguments(arguments)
        for at, symbol in self._tables.items():
            numbers = contents[at].reshape(-1) if contents[at].size else _NO_NUMBERS
            values[symbol] = wrap("table", tag=Table(numbers))
        scalars = map(self.binder.symbols.get, self.binder.parameters)
        symbols = {**dict(enumerate(scalars)), **self._tables}
        inputs = {symbols.get(at) or Var("written"): at for at in doubtful}
        return list(IndexCheck(Execution(self._program, values), inputs).hazards())

    def needed_tables(self) -> frozenset[int]:
        needed = {v for term in self._steering_terms() for v in self._symbols_in(term)}
        return frozenset(at for at, symbol in self._tables.items() if symbol in needed)

    def _steering_terms(self) -> Iterator[Term]:
        for scope in self._program.scopes:
            yield from (scope.trips, scope.condition or scope.trips)
        yield from (bits for _, bits in self._program.scratch.values())
        yield from (term for access in self._program.accesses for term in access.index)

    def table_values(self, arguments: Sequence[Argument], tables: Tables) -> Values:
        values: Values = {}
        for at, contents in tables:
            spec = arguments[at]
            assert isinstance(spec, TensorSpec)
            numbers = np.frombuffer(contents, spec.dtype).astype(np.int64)
            values[self._tables[at]] = wrap(
                "table", tag=Table(numbers if contents else _NO_NUMBERS)
            )
        return values

    def unbound(self, values: Values) -> set[Var]:
        """The symbols that the counts depend on and that have no value."""
        return {v for term in self._decisive for v in self._symbols_in(simplify(term, {}, values))}

    def _most_useful_ops(
        self, bind: Callable[[Binder], Values], *, is_plain: bool = False
    ) -> float:
        """A bound for the other forms of this kernel; infinite if it gives none."""
        try:
            values = bind(self.binder)
        except RooflineError:  # A schedule may change the layout of an argument.
            return math.inf
        if self.unbound(values):
            return math.inf
        execution = Execution(self._program, values)
        if execution.obstacle():
            return math.inf
        if is_plain:
            execution = Execution(self._program, values, live_iterations(execution))
        return min(operations(execution.total()), operations(needed_operations(execution).useful))

    def count(self, bind: Callable[[Binder], Values], tables: Values | None = None) -> Counted:
        program, values = self._program, bind(self.binder) | (tables or {})
        if missing := self.unbound(values):
            reason = f"the value of {self.binder.describe_unbound(missing)} is not known"
            uses = tuple(map(self._possible_use, self._storages))
            return Counted(unknown_work(reason), Traits(uses, program.opaque))
        execution = Execution(program, values)
        footprints = {s: footprint(accesses, execution) for s, accesses in self._accesses.items()}
        total, needed = execution.total(), needed_operations(execution)
        scratch = self._scratch_bytes(execution)
        obstacle = execution.obstacle()
        if scratch is None:
            obstacle = obstacle or "the size of an allocation depends on data"
        if any(None in (f.read, f.written) for f in footprints.values()):
            obstacle = obstacle or "an index depends on data, and the buffer's size is not known"
        uses = tuple(self._use(s, footprints, bounds_allowed=not obstacle) for s in self._storages)
        traits = replace(
            schedule_traits(execution, needed.useful, total), uses=uses, opaque=program.opaque
        )
        if obstacle:
            return Counted(unknown_work(obstacle), traits)
        inexact_reasons = execution.inexact_reasons
        inexact_reasons += filter(None, (f.inexact_reason for f in footprints.values()))
        if any(execution.runs(a.scope) for a in program.accesses if gathers(a.index)):
            inexact_reasons.append("an index depends on data")
        if not needed.exact:
            inexact_reasons.append(INTRICATE)
        # Where data chooses an arm, the total has only the larger, and may be the better bound.
        own, hoisted = (
            min(n, operations(total)) for n in map(operations, (needed.useful, needed.hoisted))
        )
        useful = int(min([own, *(form._most_useful_ops(bind) for form in self._earlier)]))
        if self._plain:
            with contextlib.suppress(TooLargeError):
                useful = int(min(useful, self._plain._most_useful_ops(bind, is_plain=True)))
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
        dilation = max(form._program.dilation for form in (self, *self._earlier))
        traits = replace(
            traits,
            varying_special_ops=min(needed.hoisted["special_ops"], total["special_ops"]),
            recomputed_ops=max(hoisted - own, 0),
            recomputed_special_ops=needed.hoisted["special_ops"] - needed.useful["special_ops"],
            scheduling_ops=own - useful,
            dilation=dilation if program.reduces else 1,
            elementwise=not program.reduces and is_elementwise(total, list(footprints.items())),
        )
        return Counted(work, traits)

    def _scratch_bytes(self, execution: Execution) -> int | None:
        total = 0
        for scope, bits in self._program.scratch.values():
            if execution.runs(scope):
                place = execution.places[scope]
                size = place.resolve(bits)
                if not size.data:
                    total += _whole_bytes(max(value_range(place.domain, size)[1], 0))
                elif math.isinf(most := bounds(size, place.domain.ranges)[1]):
                    return None
                else:
                    total += _whole_bytes(int(most))
                    execution.inexact_reasons.append("the size of an allocation depends on data")
        return total

    def _untraced(self, storage: Storage) -> bool:
        return storage.escapes or self._program.unreadable

    def _possible_use(self, storage: Storage | None) -> Use:
        """What the text alone tells of an argument."""
        if storage is None:
            return Use()
        if self._untraced(storage):
            return _UNKNOWN_USE
        kinds = {access.writes for access in self._accesses.get(storage, ())}
        return Use(None if False in kinds else 0, None if True in kinds else 0)

    def _use(
        self, storage: Storage | None, footprints: dict[Storage, Footprint], *, bounds_allowed: bool
    ) -> Use:
        if storage is None or (self._untraced(storage) and not bounds_allowed):
            return self._possible_use(storage)

        def in_bytes(bits: Amount | None) -> int | None:
            return _whole_bytes(bits.value) if bits and (bits.exact or bounds_allowed) else None

        found = footprints.get(storage, Footprint())
        return Use(in_bytes(found.read), in_bytes(found.written))


def _plain_analysis(with_blocks: Any) -> _Analysis | None:
    try:
        form = None if with_blocks is None else plain_form(with_blocks)
        return _Analysis(form, {}) if form else None
    except Exception:  # It gives only a bound, which the kernel's own counts can do without.
        return None


def count_by_names(
    lowered_func: Any,
    symbols: Any,
    shapes: Any,
    earlier: Sequence[Any] = (),
    with_blocks: Any = None,
) -> Work:
    """The work of one call, at sizes that the user names. Raises where those do not fit."""
    try:
        analysis = _Analysis(lowered_func, {}, earlier, _plain_analysis(with_blocks))
        values = analysis.binder.from_names(symbols, shapes)
        if missing := analysis.unbound(values):
            example = ", ".join(f'"{name}": 8' for name in sorted({v.name for v in missing}))
            raise RooflineError(
                f"The counts depend on {analysis.binder.describe_unbound(missing)}, which nothing "
                f"binds. Pass symbols={{{example}}}, or the tensors' shapes as shapes=."
            )
        return analysis.count(lambda binder: binder.from_names(symbols, shapes)).work
    except RooflineError:
        raise
    except Exception as error:
        return unknown_work(_explain(error))


def _static_conditions(condition: Term) -> Iterator[Term]:
    """A comparison with data can go either way, whatever the scalars in it."""
    atom = condition.atom
    if not condition.data:
        yield condition
    elif atom is not None and atom.op in ("and", "or"):
        for part in atom.args:
            yield from _static_conditions(part)


def _whole_bytes(bits: int) -> int:
    return -(-bits // 8)


def _explain(error: Exception) -> str:
    if isinstance(error, RooflineError):
        return str(error)
    return f"it could not be analysed ({type(error).__name__}: {error})"


def _unanalysable(reason: str, arguments: int) -> Counted:
    return Counted(unknown_work(reason), Traits(uses=(_UNKNOWN_USE,) * arguments, opaque=True))
