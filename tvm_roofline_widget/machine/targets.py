"""What a TVM target means: which one the user asked for, how wide it is, and where it runs."""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Mapping
from typing import Any

import tvm
from tvm.target import Target

from ..base.errors import RooflineError, tvm_cause
from ..base.words import did_you_mean
from . import features
from .topology import describe_cpu, read_local

_WIDTHS = (("avx512f", 512), ("avx", 256), ("sse2", 128), ("neon", 128))
_FORMS = (
    'Leave it out for this CPU, or give a Target, a kind ("llvm"), a tag ("nvidia/nvidia-a100") '
    'or a dict ({"kind": "llvm", "mcpu": "znver3"}).'
)


def resolve_target(target: Any) -> Any:
    """The Target for a Target, tag, kind, JSON text or dict. None stands for this CPU."""
    if target is None:
        return host_target()
    if isinstance(target, Target):
        return target
    if not isinstance(target, str | Mapping):
        raise RooflineError(f"A {type(target).__name__} is not a target. {_FORMS}")
    given = target.strip() if isinstance(target, str) else dict(target)
    try:
        return Target(given)
    except (ValueError, TypeError, RuntimeError) as error:
        cause = tvm_cause(error).split(". Target creation from")[0]
        known = [*map(str, Target.list_kinds()), *map(str, tvm.target.list_tags())]
        hint = did_you_mean(given.rpartition("/")[2], known) if isinstance(given, str) else ""
        raise RooflineError(
            f"TVM does not accept the target {reprlib.repr(given)}: {cause}. {hint}{_FORMS}"
        ) from error


@functools.cache
def host_target() -> Any:
    """The target that uses all that this CPU has, and nothing else."""
    reported = tvm.get_global_func("tvm.codegen.llvm.GetHostCPUFeatures")() or {}
    present = features.emitted([name for name, has in reported.items() if has])
    absent = features.emitted([name for name, has in reported.items() if not has])
    # On Arm, LLVM reports only a few of the features.
    listed = features.from_cpuinfo(describe_cpu(read_local).flags)
    return features.adjusted(Target.from_device("cpu"), present | (listed - absent), absent)


def vector_bits(target: Any) -> int | None:
    """The width of the target's vector registers; None for a GPU, or if it has none we know.

    SVE's width is a property of the chip, so it counts as the 128 bits that it guarantees.
    """
    target = resolve_target(target)
    if target.kind.name != "llvm":
        return None
    has = features.features_of(target)
    return next((bits for feature, bits in _WIDTHS if feature in has), None)


def cuda_arch(target: Any) -> str | None:
    """Like "sm_90a"; None for other targets."""
    return str(target.attrs.get("arch", "")) if target.kind.name == "cuda" else None


def check_runnable(target: Any) -> None:
    """Refuse a target whose CPU code would not load here, or would end in SIGILL."""
    check_runnable_on(resolve_target(target), host_target(), "this CPU")


def check_runnable_on(target: Any, native: Any, where: str) -> None:
    """The same for the CPU whose own target is `native`."""
    code = target if target.kind.name == "llvm" else target.host
    if code is None or code.kind.name != "llvm":
        return
    advice = (
        f"Leave the target out to compile for {where}, pass remote= for a device that can run it, "
        "or use estimate(), which runs nothing."
    )
    wanted, actual = features.triple(code), features.triple(native)
    if not features.same_platform(wanted, actual):
        raise RooflineError(f"The target is for {wanted}, but {where} is {actual}. {advice}")
    missing = sorted(features.features_of(code) - features.features_of(native))
    if missing:
        raise RooflineError(f"The target uses {', '.join(missing)}, which {where} lacks. {advice}")
