"""Runs and times a subject in a child process, where made-up inputs cannot kill the user's."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tvm
import tvm_ffi

from ..core.errors import RooflineError
from ..core.findings import Findings
from ..core.work import Counted, TensorSpec, Work, is_float
from ..core.writing import scratch_folder
from ..counting.signature import bind_arguments, parameters
from ..models.inputs import (
    ON_THE_COMMAND_LINE,
    Invocation,
    SyntheticInput,
    realise,
    synthetic_shape_notes,
)
from ..models.relax_specs import CacheSpec, ScalarSpec, ShapeSpec
from ..tvm_glue.runtime_modules import (
    EXECUTABLE_KIND,
    libraries_in,
    link_library,
    load_library,
    raw_function,
    write_library,
)
from ..tvm_glue.tensors import address_of, as_tensor, describe, map_leaves, on_cpu
from ..tvm_glue.vm_fields import exchange_constants
from .capture.build import Build
from .capture.kinds import is_generated
from .capture.own_runs import run_once
from .capture.run import Run
from .capture.saved_builds import remember
from .child_process import ChildLostError, Heartbeat, Streamed, call_in_child
from .findings import findings_of, measure_run
from .timing.hang_limit import hang_limit_s

_Outcome = TypeVar("_Outcome")

SYNTHETIC_NOTE = (
    "Integer inputs were made up, so every index is the same and lookups stay in cache. "
    f"Pass real inputs {ON_THE_COMMAND_LINE} if such kernels matter."
)
ASK = (
    f"Pass real inputs: `profile(subject, *inputs)` {ON_THE_COMMAND_LINE}, or run it yourself "
    "under `%%roofline`."
)


def needs_child(build: Build, calls: Sequence[Invocation]) -> bool:
    """Whether a value that we made up could become an index, a divisor or a loop's end."""
    if any(isinstance(spec, CacheSpec) for call in calls for spec in call.synthetic):
        return False  # Making the inputs refuses it, before anything runs.
    if _is_bare(build):
        return any(call.synthetic for call in calls)
    data_dependent = (_depends_on_floats(build, name) for name in _kernels(build))
    return _synthetic_integers(calls) or (
        any(call.synthetic for call in calls) and any(data_dependent)
    )


def is_data_dependent(build: Build) -> bool:
    """Whether a tensor's values may decide an address or a loop's end in one of its kernels."""
    counts = (_at_any_size(build, name) for name in _kernels(build))
    return _is_bare(build) or any(c.traits.opaque or c.work.quality != "exact" for c in counts)


def written_parameters(build: Build, name: str) -> list[str]:
    """The names of the tensors that a kernel may write; none if it is not a known kernel."""
    if name not in build.lowered:
        return []
    writes, params = _at_any_size(build, name).traits.may_write, parameters(build.lowered[name])
    return [p.name for at, p in enumerate(params) if p.shape is not None and writes(at)]


def _is_bare(build: Build) -> bool:
    """Whether it stands for a library of whose kernels nothing is known."""
    return build.file is not None and not build.functions


def calls_out(build: Build) -> bool:
    """Whether it calls a function without TIR, which may exist only in this process."""
    callees = {site.callee for sites in build.sites.values() for site in sites}
    if any(not name.startswith("vm.builtin.") for name in callees - set(build.functions)):
        return True
    return any(_at_any_size(build, name).traits.opaque for name in _kernels(build))


@dataclass(frozen=True)
class Shipped:
    """A compiled subject on its way to a child process."""

    folder: Path
    build: Build
    constants: dict[int, Any]

    def load(self) -> Any:
        compiled = load_library(self.folder)
        if self.constants:
            exchange_constants(compiled, lambda number, _: self.constants[number])
        for library in libraries_in(compiled):
            remember(library, self.build)
            raw_function(library, next(iter(self.build.lowered), ""))  # Generates machine code.
        return compiled


def run_in_child(
    work: Callable[[list[Any], list[Invocation], Heartbeat], _Outcome],
    subjects: Sequence[tuple[Any, Build]],
    calls: Sequence[Invocation],
    ask: str,
) -> _Outcome:
    """`work(compiled subjects, calls, heartbeat)` there."""
    limit_s = max(longest_call_s(build) for _, build in subjects)
    streamed: dict[Hashable, Streamed] = {}
    portable = [
        Invocation(c.entry, map_leaves(lambda v: _portable(v, streamed), c.inputs)) for c in calls
    ]
    with contextlib.ExitStack() as folders:
        shipped = [
            ship(compiled, build, folders.enter_context(scratch_folder()), streamed, ask)
            for compiled, build in subjects
        ]
        return call_in_child(functools.partial(_serve, work, shipped, portable), limit_s)


def longest_call_s(build: Build) -> float:
    """After that, any of its kernels counts as hung."""
    unknown_s = hang_limit_s(None) if _is_bare(build) else 0.0
    return max((hang_limit_s(_work(build, name)) for name in _kernels(build)), default=unknown_s)


def ship(
    compiled: Any, build: Build, folder: Path, streamed: dict[Hashable, Streamed], ask: str
) -> Shipped:
    if build.file is not None:
        link_library(build.file, folder)
        return Shipped(folder, replace(build), {})
    taken: dict[int, Any] = {}

    def take_out(number: int, tensor: Any) -> Any:
        taken[number] = tensor
        return tvm.runtime.empty((1,), "int8")

    try:
        # TVM would hold three copies of them to read the executable's file.
        if compiled.kind == EXECUTABLE_KIND:
            exchange_constants(compiled, take_out)
        write_library(compiled, folder)
    except OSError:
        raise
    except Exception as error:
        raise RooflineError(
            f"Made-up integers are only run in a child process, and this library cannot be "
            f"exported to one. {ask}"
        ) from error
    finally:
        if taken:
            exchange_constants(compiled, taken.get)
    constants = {number: _portable(tensor, streamed) for number, tensor in taken.items()}
    return Shipped(folder, replace(build), constants)  # `replace` leaves the analyses behind.


def _serve(
    work: Callable[[list[Any], list[Invocation], Heartbeat], _Outcome],
    shipped: list[Shipped],
    calls: list[Invocation],
    heartbeat: Heartbeat,
) -> _Outcome:
    return work([subject.load() for subject in shipped], calls, heartbeat)


def findings_from_child(
    compiled: Any, build: Build, calls: Sequence[Invocation], budget: float
) -> Findings:
    """A crash or a hang there becomes an error."""
    work = functools.partial(profile_there, budget)
    with loss_explained(ASK):
        return run_in_child(work, [(compiled, build)], calls, ASK)


@contextlib.contextmanager
def loss_explained(ask: str, *, names_side: bool = False) -> Iterator[None]:
    """With `names_side`, the last heartbeat says which of two subjects was running."""
    try:
        yield
    except ChildLostError as lost:
        who = f"`{lost.last_heartbeat}`" if names_side and lost.last_heartbeat else "The run"
        raise RooflineError(
            f"{who} {lost.failure} in a child process, on made-up inputs. {ask}"
        ) from None


def profile_there(
    budget: float, subjects: list[Any], calls: list[Invocation], heartbeat: Heartbeat
) -> Findings:
    """The child's side: run once, repeat, and state the findings."""
    (compiled,) = subjects
    alive = functools.partial(heartbeat, "running")
    alive()
    try:
        run = run_once(compiled, calls, tvm.cpu(), keep_arguments=budget > 0, heartbeat=alive)
    except RooflineError as error:
        raise RooflineError(f"{str(error).rstrip('.')}. Its inputs were made up. {ASK}") from None
    alive()
    measured = measure_run(run, budget, alive)
    note_synthetic(run, calls)
    return findings_of(run, measured)


def note_synthetic(run: Run, calls: Sequence[Invocation]) -> None:
    inexact = (stats.counted and stats.counted.work.quality != "exact" for stats in run.rows)
    if _synthetic_integers(calls) and any(inexact):
        run.note(SYNTHETIC_NOTE)
    note_synthetic_shapes(run, calls)


def note_synthetic_shapes(run: Run, calls: Sequence[Invocation]) -> None:
    for note in synthetic_shape_notes(calls):
        run.note(note)


def _work(build: Build, name: str) -> Work | None:
    try:
        return build.count(name, bind_arguments(build.lowered[name])).work
    except RooflineError:
        return None  # Its shapes are dynamic.


def _synthetic_integers(calls: Sequence[Invocation]) -> bool:
    return any(
        isinstance(spec, TensorSpec | ScalarSpec) and not is_float(spec.dtype)
        for call in calls
        for spec in call.synthetic
    )


def _kernels(build: Build) -> list[str]:
    return [name for name in build.functions if not is_generated(name)]


def _depends_on_floats(build: Build, name: str) -> bool:
    """Floats become integers too, by a cast or an argmax, and can keep a loop going."""
    params = parameters(build.lowered[name])
    if any(p.shape is not None and "int" in p.dtype for p in params):
        return True
    counted = _at_any_size(build, name)
    # A packed call's function may exist only in this process.
    return not counted.traits.opaque and counted.data_dependent


def _at_any_size(build: Build, name: str) -> Counted:
    """Any size will do to find out how a kernel depends on data, and whether it calls out."""
    params = parameters(build.lowered[name])
    sizes = {p: tuple(d if isinstance(d, int) else 2 for d in p.shape or ()) for p in params}
    arguments = [2 if p.shape is None else TensorSpec(p.dtype, sizes[p]) for p in params]
    return build.count(name, arguments)


def _portable(value: Any, streamed: dict[Hashable, Streamed]) -> Any:
    """A tensor is not copied for this, if TVM can take its bytes as they are."""
    if isinstance(value, tvm_ffi.Shape):
        return SyntheticInput(ShapeSpec(tuple(value)), 0)
    if isinstance(value, SyntheticInput):
        return value
    is_array = isinstance(value, np.ndarray)
    if is_array and value.flags.c_contiguous and value.dtype.isbuiltin == 1:
        found = Streamed(TensorSpec(str(value.dtype), value.shape), value.ctypes.data, value)
    else:
        tensor = None if is_array else as_tensor(value)
        if tensor is None or not (tensor.is_contiguous() and on_cpu(tensor)):
            tensor = realise(value, tvm.cpu())
        if not isinstance(spec := describe(tensor), TensorSpec):
            return tensor
        found = Streamed(spec, address_of(tensor), tensor)
    return streamed.setdefault((found.address, found.spec), found)
