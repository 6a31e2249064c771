"""What can go wrong when a build runs on synthetic inputs, as far as its TIR tells."""

from collections.abc import Sequence

from ..core.errors import RooflineError
from ..core.work import Counted, TensorSpec, Work, is_float
from ..counting.signature import bind_arguments, parameters
from ..models.inputs import Invocation
from ..models.relax_specs import CacheSpec, ScalarSpec
from .capture.build import Build
from .capture.kinds import is_generated
from .timing.hang_limit import hang_limit_s


def needs_child(build: Build, calls: Sequence[Invocation]) -> bool:
    """Whether a synthetic value could become an index, a divisor or a loop's end."""
    if any(isinstance(spec, CacheSpec) for call in calls for spec in call.synthetic):
        return False  # Making the inputs refuses it, before anything runs.
    if _is_bare(build):
        return any(call.synthetic for call in calls)
    data_dependent = (_depends_on_floats(build, name) for name in _kernels(build))
    return has_synthetic_integers(calls) or (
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


def calls_out(build: Build) -> bool:
    """Whether it calls a function without TIR, which may exist only in this process."""
    callees = {site.callee for sites in build.sites.values() for site in sites}
    if any(not name.startswith("vm.builtin.") for name in callees - set(build.functions)):
        return True
    return any(_at_any_size(build, name).traits.opaque for name in _kernels(build))


def longest_call_s(build: Build) -> float:
    """The time after which any of its kernels counts as hung."""
    unknown_s = hang_limit_s(None) if _is_bare(build) else 0.0
    return max((hang_limit_s(_work(build, name)) for name in _kernels(build)), default=unknown_s)


def has_synthetic_integers(calls: Sequence[Invocation]) -> bool:
    return any(
        isinstance(spec, TensorSpec | ScalarSpec) and not is_float(spec.dtype)
        for call in calls
        for spec in call.synthetic
    )


def _is_bare(build: Build) -> bool:
    """Whether it stands for a library of whose kernels nothing is known."""
    return build.file is not None and not build.functions


def _work(build: Build, name: str) -> Work | None:
    try:
        return build.count(name, bind_arguments(build.lowered[name])).work
    except RooflineError:
        return None  # Its shapes are dynamic.


def _kernels(build: Build) -> list[str]:
    return [name for name in build.functions if not is_generated(name)]


def _depends_on_floats(build: Build, name: str) -> bool:
    """Whether floats may decide its indices or loops, as they can by a cast or an argmax."""
    params = parameters(build.lowered[name])
    if any(p.shape is not None and "int" in p.dtype for p in params):
        return True
    counted = _at_any_size(build, name)
    # A packed call's function may exist only in this process.
    return not counted.traits.opaque and counted.data_dependent


def _at_any_size(build: Build, name: str) -> Counted:
    """Count a kernel at an arbitrary size, to learn how it depends on data and what it calls."""
    params = parameters(build.lowered[name])
    sizes = {p: tuple(d if isinstance(d, int) else 2 for d in p.shape or ()) for p in params}
    arguments = [2 if p.shape is None else TensorSpec(p.dtype, sizes[p]) for p in params]
    return build.count(name, arguments)
