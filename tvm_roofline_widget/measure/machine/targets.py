"""What a TVM target means: which was asked for, its instruction-set features, and where it runs."""

import contextlib
import functools
import json
import re
import reprlib
from collections.abc import Collection, Mapping
from typing import Any

import tvm
from tvm.target import Target, codegen

from ...core.errors import RooflineError, tvm_cause
from ...core.words import did_you_mean
from ...tvm_glue.builtins import host_cpu_features
from ...tvm_glue.cuda_libraries import why_no_cuda_compiler
from .topology import describe_cpu, read_local

HOPPER = 90
"""From here on, some instructions exist only under an arch with a suffix, like wgmma in sm_90a."""
_WIDTHS = (("avx512f", 512), ("avx", 256), ("sse2", 128), ("neon", 128))
_FORMS = (
    'Leave it out for this CPU, or give a Target, a kind ("llvm"), a tag ("nvidia/nvidia-a100") '
    'or a dict ({"kind": "llvm", "mcpu": "znver3"}).'
)

# What LLVM may emit for ordinary code. The rest (tuning hints, system instructions that a
# hypervisor hides) cannot make a kernel fault.
_EMITTED = re.compile(
    r"ss+e\d.*|avx.*|amx-.*|fma4?|f16c|bmi2?|lzcnt|popcnt|movbe|xop|tbm|gfni"
    r"|egpr|ndd|ccmp|push2pop2"
    r"|neon|sve2?|sme2?|dotprod|i8mm|bf16|fullfp16|fp16fml|lse|rdm"
)
_FROM_CPUINFO = {
    **{flag: flag for flag in ("avx", "avx2", "fma", "f16c", "sve", "sve2", "i8mm", "neon")},
    **{f"avx512{part}": f"avx512{part}" for part in ("f", "bw", "dq", "vl")},
    "avx512_vnni": "avx512vnni",
    "avx512_fp16": "avx512fp16",
    "avx512_bf16": "avx512bf16",
    "bf16": "bf16",
    "avx_vnni": "avxvnni",
    "asimd": "neon",
    "asimddp": "dotprod",
    "asimdhp": "fullfp16",
    "asimdfhm": "fp16fml",
    "asimdrdm": "rdm",
    "atomics": "lse",
}
_SAME_ARCHITECTURE = {"amd64": "x86_64", "arm64": "aarch64"}
_SYSTEMS = ("linux", "darwin|macos", "windows|win32|mingw")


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
    reported = host_cpu_features()
    present = _emitted([name for name, has in reported.items() if has])
    absent = _emitted([name for name, has in reported.items() if not has])
    # On Arm, LLVM reports only a few of the features.
    listed = _from_cpuinfo(describe_cpu(read_local).flags)
    return _adjusted(Target.from_device("cpu"), present | (listed - absent), absent)


def vector_bits(target: Any) -> int | None:
    """The width of the target's vector registers; None for a GPU, or if it has none we know.

    SVE's width is a property of the chip, so it counts as the 128 bits that it guarantees.
    """
    target = resolve_target(target)
    if target.kind.name != "llvm":
        return None
    has = features_of(target)
    return next((bits for feature, bits in _WIDTHS if feature in has), None)


def check_runnable(target: Any, advice: str | None = None) -> None:
    """Refuse a target whose CPU code would not load here, or would end in SIGILL."""
    check_runnable_on(resolve_target(target), host_target(), "this CPU", advice)


def check_runnable_on(target: Any, native: Any, where: str, advice: str | None = None) -> None:
    """Refuse a target whose code would not run on the CPU whose own target is `native`."""
    code = target if target.kind.name == "llvm" else target.host
    if code is None or code.kind.name != "llvm":
        return
    advice = advice or (
        f"Leave the target out to compile for {where}, pass remote= for a device that can run it, "
        "or use estimate(), which runs nothing."
    )
    wanted, actual = triple(code), triple(native)
    systems = [system for system in _SYSTEMS if re.search(system, f"{wanted} {actual}")]
    if architecture(wanted) != architecture(actual) or len(systems) > 1:  # Vendors may differ.
        raise RooflineError(f"The target is for {wanted}, but {where} is {actual}. {advice}")
    missing = sorted(features_of(code) - features_of(native))
    if missing:
        raise RooflineError(f"The target uses {', '.join(missing)}, which {where} lacks. {advice}")


def triple(target: Any) -> str:
    return str(target.attrs.get("mtriple") or codegen.llvm_get_system_triple())


def architecture(target_triple: str) -> str:
    first = target_triple.split("-")[0].lower()
    first = _SAME_ARCHITECTURE.get(first, first)
    return "arm" if first.startswith(("arm", "thumb")) else first


def instruction_set(target: Any) -> dict[str, Any]:
    """The part of an LLVM target that says which instructions exist, as a target's config."""
    config: dict[str, Any] = {"kind": "llvm", "mtriple": triple(target)}
    named = ("mcpu", "mfloat-abi", "mabi")
    config |= {key: str(target.attrs[key]) for key in named if key in target.attrs}
    # LLVM compiles generic code for a CPU that it does not know, and complains at each query.
    if "mcpu" in config and not codegen.llvm_is_valid_cpu(config["mcpu"], config["mtriple"]):
        del config["mcpu"]
    if "mattr" in target.attrs:
        config["mattr"] = [str(flag) for flag in target.attrs["mattr"]]
    return config


def features_of(target: Any) -> frozenset[str]:
    """The features that code for an LLVM target may use."""
    return _features(json.dumps(instruction_set(target)))


@functools.lru_cache
def _features(config: str) -> frozenset[str]:
    return _emitted(codegen.llvm_get_cpu_features(Target(config)))


def _emitted(features: Collection[str]) -> frozenset[str]:
    return frozenset(str(name) for name in features if _EMITTED.fullmatch(name))


def _from_cpuinfo(flags: Collection[str]) -> frozenset[str]:
    """The features, among those that decide a roof, that Linux's CPU flags list."""
    return frozenset(_FROM_CPUINFO[flag] for flag in flags if flag in _FROM_CPUINFO)


def with_cpuinfo(target: Any, flags: Collection[str]) -> Any:
    """`target` with the features that Linux's CPU flags list, and without those that they omit."""
    listed = _from_cpuinfo(flags)
    return _adjusted(target, listed, _from_cpuinfo(_FROM_CPUINFO if flags else ()) - listed)


def _adjusted(target: Any, present: frozenset[str], absent: frozenset[str]) -> Any:
    """`target` with every feature in `present` and none in `absent`.

    A CPU's name alone misleads when the CPU is newer than LLVM or a hypervisor hides features.
    """
    implied = features_of(target)
    changes = [f"+{name}" for name in sorted(present - implied)]
    changes += [f"-{name}" for name in sorted((absent - present) & implied)]
    if not changes:
        return target
    config = instruction_set(target)
    return Target({**config, "mattr": [*config.get("mattr", ()), *changes]})


def cuda_arch(target: Any) -> str | None:
    """A CUDA target's arch, like "sm_90a"; None for other targets."""
    return str(target.attrs.get("arch", "")) if target.kind.name == "cuda" else None


def generation(target: Any) -> int:
    """CUDA's compute capability, like 80; 0 for other targets."""
    found = re.match(r"sm_(\d+)", cuda_arch(target) or "")
    return int(found[1]) if found else 0


def with_arch(target: Any, arch: str) -> Any:
    return Target({**target.export(), "arch": arch})


def with_all_instructions(target: Any) -> Any:
    """Add the suffix that TVM adds to the arch of a GPU that it finds itself."""
    number = generation(target)
    plain = cuda_arch(target) == f"sm_{number}"
    return with_arch(target, f"sm_{number}a") if plain and number >= HOPPER else target


def runs_on(target: Any, native: Any) -> bool:
    """Whether the GPU of `native` loads what we compile for `target`: machine code, and no PTX."""
    code, own = generation(target), generation(native)
    if not (code and own):
        return True
    exact = str(cuda_arch(with_all_instructions(target))).endswith("a")
    return code == own if exact else code // 10 == own // 10 and code <= own


def require_compiler(target: Any) -> None:
    if target.kind.name == "cuda" and (cause := why_no_cuda_compiler()):
        raise RooflineError(f"TVM cannot compile for CUDA. {cause}")


def compiling_for(target: Any) -> contextlib.AbstractContextManager[Any]:
    """The scope for a build. Outside one, TVM compiles CUDA for GPU 0, whatever the target."""
    if target.kind.name != "cuda":
        return contextlib.nullcontext()
    require_compiler(target)
    scope: contextlib.AbstractContextManager[Any] = with_all_instructions(target)
    return scope
