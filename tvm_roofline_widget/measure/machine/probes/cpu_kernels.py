"""The probes of a CPU: kernels that only compute, and kernels that only move data."""

from typing import NamedTuple

from ....core.work import bits_of
from ..instructions import MATRIX_MULTIPLY, DotInstruction
from .tvmscript import ProbeKernel, compute_probe, element, indent, memory_probe, registers

ROUNDS = 2
"""Updates of each chain in one step, to dilute the loop's own instructions."""

_VECTORS = 16
"""Read in one iteration, over all streams."""
_SUMS = 8
_EACH_TASK = "for task in T.parallel(tasks):"


class Mix(NamedTuple):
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


def arithmetic(mix: str, dtype: str, bits: int | None, chains: int) -> ProbeKernel:
    """Updates independent chains in registers of so many bits, or in scalar ones for None."""
    lanes = max(1, (bits or 0) // bits_of(dtype))
    return _chained(f"{mix}_{dtype}_{lanes}", MIXES[mix], dtype, lanes, chains)


def dot_product(dot: DotInstruction, chains: int) -> ProbeKernel:
    """Calls the very function that a kernel's sums go through."""
    words = f'T.reinterpret("int32x{dot.lanes}", {{x}})'
    callee = f'"{dot.sum_dtype}x{dot.lanes}", "{dot.function}"'
    update = f"T.call_pure_extern({callee}, {{x}}, {words}, {words})"
    mix = Mix(update, 2 * dot.terms * (2 if dot == MATRIX_MULTIPLY else 1))
    imports = f'T.attr(0, "pragma_import_llvm", {dot.llvm_ir!r})'
    return _chained(dot.function, mix, dot.sum_dtype, dot.lanes, chains, imports)


def chain_body(mix: Mix, dtype: str, lanes: int, chains: int, start: str, gpu: bool) -> list[str]:
    """What one task does. Its chains lie in `A`, one after the other from `start`."""
    names = [f"x{i % chains}[0]" for i in range(chains + 2)]
    homes = [element(f"{start} + {i * lanes}", lanes) for i in range(chains)]
    triples = zip(names, names[1:], names[2:], strict=False)
    updates = [f"{x} = {mix.expression.format(x=x, y=y, z=z)}" for x, y, z in triples]
    return [
        *registers(chains, dtype, lanes, gpu),
        *(f"x{i}[0] = {homes[i]}" for i in range(chains)),
        "for step in range(steps):",
        f"    for again in T.unroll({ROUNDS}):",
        *indent(updates, 2),
        *(f"{homes[i]} = x{i}[0]" for i in range(chains)),
    ]


def _chained(name: str, mix: Mix, dtype: str, lanes: int, chains: int, *first: str) -> ProbeKernel:
    elements = chains * lanes
    task = chain_body(mix, dtype, lanes, chains, f"task * {elements}", gpu=False)
    nest = [*first, _EACH_TASK, *indent(task)]
    return compute_probe(name, dtype, nest, ROUNDS * elements * mix.operations, elements)


def readers(bits: int | None) -> list[ProbeKernel]:
    """The probes that read. Prefetchers follow several streams, and may need them to fill the
    bus."""
    return [read(streams, bits) for streams in (1, 4, 8)]


def writers(bits: int | None) -> list[ProbeKernel]:
    """The probes that write. Updating in place saves fetching the destination, and so does the C
    library on large blocks. L1 peaks when loads and stores are in the ratio of the CPU's ports."""
    shapes = ((1, 1), (2, 2), (4, 4), (2, 1), (3, 2))
    return [*(update(*shape, bits) for shape in shapes), memcpy(), memset()]


def read(streams: int, bits: int | None) -> ProbeKernel:
    """Adds all elements up, into the task's first vector."""
    lanes, vectors = _lanes(bits), _VECTORS // streams
    loads = [_at(s, v, vectors, lanes) for v in range(vectors) for s in range(streams)]
    body = [
        *registers(_SUMS, "int32", lanes),
        *(f"x{i}[0] = {_spread('0', lanes)}" for i in range(_SUMS)),
        *_passes([f"x{i % _SUMS}[0] = x{i % _SUMS}[0] + {load}" for i, load in enumerate(loads)]),
        f"{element('task * pitch', lanes)} = " + " + ".join(f"x{i}[0]" for i in range(_SUMS)),
    ]
    return _kernel(f"read{streams}", body, streams, streams, vectors * lanes)


def update(reads: int, writes: int, bits: int | None) -> ProbeKernel:
    """Adds the streams that are only read, or else 1, to each of the first `writes` streams."""
    wide = _lanes(bits) * (8 if writes == 1 else 4)
    streams = [_at(s, 0, 1, wide) for s in range(reads)]
    lines = [
        f"x0[0] = {' + '.join(streams[writes:]) or _spread('1', wide)}",
        *(f"{stream} = {stream} + x0[0]" for stream in streams[:writes]),
    ]
    body = [*registers(1, "int32", wide), *_passes(lines)]
    return _kernel(f"update{reads}_{writes}", body, reads, reads + writes, wide)


def memcpy() -> ProbeKernel:
    """Calls memcpy, which LLVM makes of a plain copy."""
    source, destination = _address("0"), _address("blocks * 64")
    return _library("memcpy", f"{destination}, {source}", 2)


def memset() -> ProbeKernel:
    """Calls memset, which LLVM makes of a plain fill. Zeros are the fastest value on some CPUs."""
    return _library("memset", f"{_address('0')}, 0", 1)


def _library(function: str, arguments: str, streams: int) -> ProbeKernel:
    # Through `step // steps`, which is 0, LLVM cannot see that each pass repeats the one before.
    size = 'blocks * 256 + T.Cast("int64", T.truncdiv(step, steps) * T.Cast("int32", pitch))'
    body = [
        "for step in range(steps):",
        f'    T.call_extern("handle", "{function}", {arguments}, {size})',
    ]
    return _kernel(f"call_{function}", body, streams, streams, 64)


def _lanes(bits: int | None) -> int:
    return (bits or 32) // 32


def _spread(value: str, lanes: int) -> str:
    return value if lanes == 1 else f"T.Broadcast({value}, {lanes})"


def _at(stream: int, vector: int, vectors: int, lanes: int) -> str:
    start = f"task * pitch + (blocks * {stream} + block) * {vectors * lanes} + {vector * lanes}"
    return element(start, lanes)


def _address(offset: str) -> str:
    return f"T.address_of(A[task * pitch + {offset}])"


def _passes(lines: list[str]) -> list[str]:
    return ["for step in range(steps):", "    for block in range(blocks):", *indent(lines, 2)]


def _kernel(name: str, task: list[str], streams: int, accesses: int, block: int) -> ProbeKernel:
    return memory_probe(name, [_EACH_TASK, *indent(task)], accesses * block, streams * block)
