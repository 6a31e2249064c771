"""Kernels that do nothing but move data, in each of the ways that is fastest on some CPU.

Each is `f(data, tasks, steps, blocks, pitch)`. Task `t` owns the int32 elements from `t * pitch`,
where it lays its streams end to end, each `blocks` blocks long, and passes over them `steps` times.
A Kernel's `work` and `elements` are those of one block of every stream.
"""

from __future__ import annotations

from .tvmscript import ProbeKernel, define, element, indent, registers

_VECTORS = 16
"""Read in one iteration, over all streams."""
_CHAINS = 8
PARAMETERS = "tasks: T.int32, steps: T.int32, blocks: T.int64, pitch: T.int64"


def readers(bits: int | None) -> list[ProbeKernel]:
    """Hardware prefetchers follow several streams at once, and may need them to fill the bus."""
    return [read(streams, bits) for streams in (1, 4, 8)]


def writers(bits: int | None) -> list[ProbeKernel]:
    """Updating in place saves fetching the destination, and so does the C library on large blocks.

    L1 peaks when loads and stores are in the ratio of the CPU's ports.
    """
    shapes = ((1, 1), (2, 2), (4, 4), (2, 1), (3, 2))
    return [*(update(*shape, bits) for shape in shapes), memcpy(), memset()]


def read(streams: int, bits: int | None) -> ProbeKernel:
    """Adds all elements up, into the task's first vector."""
    lanes, vectors = _lanes(bits), _VECTORS // streams
    loads = [_at(s, v, vectors, lanes) for v in range(vectors) for s in range(streams)]
    body = [
        *registers(_CHAINS, "int32", lanes),
        *(f"x{i}[0] = {_spread('0', lanes)}" for i in range(_CHAINS)),
        *_passes(
            [f"x{i % _CHAINS}[0] = x{i % _CHAINS}[0] + {load}" for i, load in enumerate(loads)]
        ),
        f"{element('task * pitch', lanes)} = " + " + ".join(f"x{i}[0]" for i in range(_CHAINS)),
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
    """LLVM turns a plain copy into this call."""
    source, destination = _address("0"), _address("blocks * 64")
    return _library("memcpy", f"{destination}, {source}", 2)


def memset() -> ProbeKernel:
    """LLVM turns a plain fill into this call. Zeros are the fastest value on some CPUs."""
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
    body = [
        "size = T.int64()",
        'A = T.match_buffer(data, (size,), "int32")',
        "for task in T.parallel(tasks):",
        *indent(task),
    ]
    return ProbeKernel(
        name, define(name, PARAMETERS, body), 4 * accesses * block, "int32", streams * block
    )
