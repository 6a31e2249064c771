"""Kernels that do nothing but arithmetic, in enough independent chains to fill every pipe.

Each is `f(data, tasks, steps)`. It keeps its chains in registers, from and back to `data`, so that
the compiler can neither fold nor drop them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ...data.dtypes import bits_of
from .tvmscript import ProbeKernel, define, element, indent, registers

ROUNDS = 2
"""Updates of each chain in one step, to dilute the loop's own instructions."""


@dataclass(frozen=True)
class Unit:
    """The registers that a probe is written for."""

    bits: int | None
    """None for scalar code."""
    chains: int

    @classmethod
    def of(cls, bits: int | None, architecture: str) -> Unit:
        # Latency times pipes is 8 to 10 on x86, and 16 on the widest Arm cores.
        roomy = bits == 512 or architecture in ("aarch64", "riscv64")
        return cls(bits, 24 if roomy else 12)


@dataclass(frozen=True)
class Mix:
    """The update of chain `x`, which may use the chains `y` and `z`."""

    expression: str
    operations: int
    """For each lane."""


MIXES = {
    "fma": Mix("{x} * {x} + {x}", 2),
    # Without a fused instruction: one product, added to itself, needs no spare register.
    "unfused": Mix("{x} * {x} + {x} * {x}", 2),
    # For integers, LLVM would turn the first into x * (x + 1).
    "mla": Mix("{x} + {y} * {z}", 2),
    # Integers add faster than they multiply, and some CPUs do two bitwise operations in one.
    "add": Mix("{x} + {y}", 1),
    "logic": Mix("T.bitwise_xor({x}, T.bitwise_and({y}, {z}))", 2),
}


def arithmetic(mix: str, dtype: str, unit: Unit) -> ProbeKernel:
    lanes = max(1, (unit.bits or 0) // bits_of(dtype))
    return _chained(f"{mix}_{dtype}_{lanes}", MIXES[mix], dtype, lanes, unit.chains)


def dot_products(features: frozenset[str], unit: Unit) -> dict[str, ProbeKernel]:
    """The CPU's instructions that multiply narrow integers and add them up in int32, by input.

    LLVM picks some of them by itself for an int32 kernel whose inputs are narrower.
    """
    bits = unit.bits or 0
    lanes = bits // 32

    def call(intrinsic: str, *args: str) -> str:
        return f'T.call_llvm_pure_intrin("int32x{lanes}", "llvm.{intrinsic}", {", ".join(args)})'

    def split(chain: str, dtype: str) -> str:
        return f'T.reinterpret("{dtype}x{bits // bits_of(dtype)}", {chain})'

    mixes: dict[str, Mix] = {}
    words, octets = [split("{x}", "int16")] * 2, [split("{x}", "int8")] * 2
    pairs = {"sse2": (128, "sse2.pmadd.wd"), "avx2": (256, "avx2.pmadd.wd")}
    pairs["avx512bw"] = (512, "avx512.pmaddw.d.512")
    for feature, (width, intrinsic) in pairs.items():
        if feature in features and width == bits:
            mixes["int16"] = Mix("{x} + " + call(f"x86.{intrinsic}", *words), 4)
    if "avx512vnni" in features or ("avxvnni" in features and bits == 256):
        mixes["int16"] = Mix(call(f"x86.avx512.vpdpwssd.{bits}", "{x}", *words), 4)
        mixes["int8"] = Mix(call(f"x86.avx512.vpdpbusd.{bits}", "{x}", *octets), 8)
    if "dotprod" in features:
        mixes["int8"] = Mix(call("aarch64.neon.sdot", "{x}", *octets), 8)
    if "i8mm" in features:
        mixes["int8"] = Mix(call("aarch64.neon.smmla", "{x}", *octets), 16)
    return {
        dtype: _chained(f"dot_{dtype}", mix, "int32", lanes, unit.chains)
        for dtype, mix in mixes.items()
    }


def chain_body(
    mix: Mix, dtype: str, lanes: int, chains: int, at: Callable[[int], str], gpu: bool = False
) -> list[str]:
    """What one task does. `at` gives the index in `A` where a chain starts."""
    updates = [
        f"x{i}[0] = "
        + mix.expression.format(
            x=f"x{i}[0]", y=f"x{(i + 1) % chains}[0]", z=f"x{(i + 2) % chains}[0]"
        )
        for i in range(chains)
    ]
    return [
        *registers(chains, dtype, lanes, gpu),
        *(f"x{i}[0] = {element(at(i), lanes)}" for i in range(chains)),
        "for step in range(steps):",
        f"    for again in T.unroll({ROUNDS}):",
        *indent(updates, 2),
        *(f"{element(at(i), lanes)} = x{i}[0]" for i in range(chains)),
    ]


def _chained(name: str, mix: Mix, dtype: str, lanes: int, chains: int) -> ProbeKernel:
    elements = chains * lanes
    body = [
        "size = T.int32()",
        f'A = T.match_buffer(data, (size,), "{dtype}")',
        "for task in T.parallel(tasks):",
        *indent(
            chain_body(mix, dtype, lanes, chains, lambda i: f"task * {elements} + {i * lanes}")
        ),
    ]
    source = define(name, "tasks: T.int32, steps: T.int32", body)
    return ProbeKernel(name, source, ROUNDS * elements * mix.operations, dtype, elements)
