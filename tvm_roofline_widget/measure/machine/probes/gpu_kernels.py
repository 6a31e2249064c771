"""The probes of a GPU. They take the same arguments as the CPU's."""

from typing import Literal

from ....core.work import bits_of
from .cpu_kernels import MIXES, ROUNDS, Mix, chain_body
from .tvmscript import ProbeKernel, compute_probe, element, indent, memory_probe

BLOCK = 256
"""Threads in a block; a compute probe's task is one block."""
WARP = 32
TILE = 16
ACCUMULATORS = {"float16": "float16", "bfloat16": "float32", "int8": "int32"}
"""For each input type of the tensor cores, the type that they add up fastest in."""
_CHAINS = 8
_TILES = 4
_LOADS = 8
_WARPGROUP = 128
_WGMMA_ROWS, _WGMMA_COLUMNS, _WGMMA_DEPTH_BITS = 64, 128, 256
_WGMMAS = 8
"""In one step."""
_WGMMA_INPUTS = {
    "float16": ("f16", 0x3C003C00, ", 1, 1, 0"),
    "bfloat16": ("bf16", 0x3F803F80, ", 1, 1, 0"),
    "float32": ("tf32", 0x3F800000, ", 1, 1"),
    "int8": ("s8", 0x01010101, ""),
}
"""PTX's name, a register of ones, and the operands that say neither to negate nor to transpose."""
_WGMMA_SUMS = {"float16": "f16", "float32": "f32", "int32": "s32"}
_WGMMA_SOURCE = """
__device__ __forceinline__ void {name}_loop(void* out, int steps) {{
  __shared__ __align__(128) unsigned b[{words}];
  for (int i = threadIdx.x; i < {words}; i += {block}) b[i] = {ones}u;
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  // Unswizzled: 128 bytes from one 8-row core matrix to the next along K, and 256 along N.
  unsigned long long tile = (__cvta_generic_to_shared(b) & 0x3FFFF) >> 4 | 8 << 16 | 16ull << 32;
  unsigned d[{registers}] = {{}};
  for (int step = 0; step < steps; ++step)
    asm volatile(
      "{{ .reg .pred add; setp.eq.b32 add, 0, 0; wgmma.fence.sync.aligned;"
      {instructions}
      "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }}"
      : {sums} : "r"({ones}u), "l"(tile) : "memory");
  #pragma unroll
  for (int i = 0; i < {registers}; ++i) ((unsigned*)out)[i * {block} + threadIdx.x] = d[i];
}}
"""


def _paired_fma(ptx_type: str) -> Mix:
    """An FMA on a pair of 16-bit floats. TVM would split the pair, and run at half the speed."""
    source = (
        f"__device__ __forceinline__ int fma_{ptx_type}(int x) {{{{ int y; "
        f'asm("fma.rn.{ptx_type} %0, %1, %1, %1;" : "=r"(y) : "r"(x)); return y; }}}}\n'
    )
    call = f'"fma_{ptx_type}", {{x}}, source_code={source!r}, return_type="int32"'
    return Mix(f"T.cuda.func_call({call})", 4)


_GPU_MIXES = {
    **MIXES,
    "paired_float16": _paired_fma("f16x2"),
    "paired_bfloat16": _paired_fma("bf16x2"),
    "dp4a": Mix('T.call_pure_extern("int32", "__dp4a", {x}, {x}, {x})', 8),
}


def arithmetic(mix: str, dtype: str) -> ProbeKernel:
    lanes = 2 if dtype in ("float16", "bfloat16") else 1  # they are computed in pairs
    each = _CHAINS * lanes
    start = f"(task * {BLOCK} + thread) * {each}"
    thread = chain_body(_GPU_MIXES[mix], dtype, lanes, _CHAINS, start, gpu=True)
    work = ROUNDS * BLOCK * each * _GPU_MIXES[mix].operations
    nest = _in_blocks("task", "tasks", thread)
    return compute_probe(f"{mix}_{dtype}", dtype, nest, work, BLOCK * each)


def tensor_cores(dtype: str, sum_dtype: str | None = None) -> ProbeKernel:
    """Each warp multiplies two tiles of ones into each of its accumulators, once a step."""
    wide, warps, area = sum_dtype or ACCUMULATORS[dtype], BLOCK // WARP, TILE * TILE
    shape = f"{TILE}, {TILE}, {TILE}"
    start = f"((task * {warps} + warp) * {_TILES} + tile) * {area}"
    address = f'T.tvm_access_ptr(T.type_annotation("{wide}"), A.data, {start}, {area}, 2)'
    warp = [
        f'a = T.alloc_buffer(({area},), "{dtype}", scope="wmma.matrix_a")',
        f'b = T.alloc_buffer(({area},), "{dtype}", scope="wmma.matrix_b")',
        f'c = T.alloc_buffer(({_TILES * area},), "{wide}", scope="wmma.accumulator")',
        # TVM learns a fragment's layout from the load.
        *(
            f"T.tvm_load_matrix_sync({name}.data, {shape}, 0, T.tvm_access_ptr("
            f'T.type_annotation("{dtype}"), ones.data, 0, {area}, 1), {TILE}, "{layout}")'
            for name, layout in (("a", "row_major"), ("b", "col_major"))
        ),
        f"for tile in T.unroll({_TILES}):",
        f'    T.tvm_fill_fragment(c.data, {shape}, tile, T.Cast("{wide}", tile))',
        "for step in range(steps):",
        f"    for tile in T.unroll({_TILES}):",
        "        T.tvm_mma_sync(c.data, tile, a.data, 0, b.data, 0, c.data, tile)",
        f"for tile in T.unroll({_TILES}):",
        f'    T.tvm_store_matrix_sync(c.data, {shape}, tile, {address}, {TILE}, "row_major")',
    ]
    thread = [
        f'ones = T.alloc_buffer(({area},), "{dtype}", scope="shared")',
        f'ones[warp * {WARP} + lane] = T.Cast("{dtype}", 1)',
        'T.tvm_storage_sync("shared")',
        *warp,
    ]
    block = _bound("warp", warps, "threadIdx.y", _bound("lane", WARP, "threadIdx.x", thread))
    nest, tiles = _bound("task", "tasks", "blockIdx.x", block), warps * _TILES
    return compute_probe(f"wmma_{dtype}_{wide}", wide, nest, tiles * 2 * TILE**3, tiles * area)


def wgmma(dtype: str, sum_dtype: str | None = None) -> ProbeKernel:
    """Hopper's. Each warpgroup multiplies ones in its registers by ones in shared memory.

    It is inline PTX, since TVM 0.26 and 0.27 spell the instruction differently.
    """
    wide = sum_dtype or ACCUMULATORS.get(dtype, dtype)
    name, (inputs, ones, plain) = f"wgmma_{dtype}_{wide}", _WGMMA_INPUTS[dtype]
    depth, area = _WGMMA_DEPTH_BITS // bits_of(dtype), _WGMMA_ROWS * _WGMMA_COLUMNS
    registers = area * bits_of(wide) // 32 // _WARPGROUP
    sums, left = (", ".join(f"%{i}" for i in at) for at in (range(registers), [registers] * 4))
    instruction = (
        f'"wgmma.mma_async.sync.aligned.m{_WGMMA_ROWS}n{_WGMMA_COLUMNS}k{depth}.{_WGMMA_SUMS[wide]}'
        f'.{inputs}.{inputs} {{{sums}}}, {{{left}}}, %{registers + 1}, add{plain};"'
    )
    source = _WGMMA_SOURCE.format(
        name=name,
        words=_WGMMA_COLUMNS * _WGMMA_DEPTH_BITS // 32,
        block=BLOCK,
        ones=hex(ones),
        registers=registers,
        instructions="\n      ".join([instruction] * _WGMMAS),
        sums=", ".join(f'"+r"(d[{i}])' for i in range(registers)),
    )
    elements = BLOCK // _WARPGROUP * area
    out = f"T.address_of(A[task * {elements}])"
    call = f'T.cuda.func_call("{name}_loop", {out}, steps, source_code={source!r})'
    work = _WGMMAS * 2 * elements * depth
    return compute_probe(name, wide, _in_blocks("task", "tasks", [call]), work, elements)


def stream(kind: Literal["read", "update", "copy", "fill"]) -> ProbeKernel:
    """Each block of threads moves one block of memory, and the grid goes over it `steps` times.

    A loop in the kernel would bring each multiprocessor back to the same lines, in its L1.
    """
    block = BLOCK * _LOADS * 4
    streams = 2 if kind == "copy" else 1

    def at(which: int, load: int) -> str:
        chunk = f'blocks * {which} + T.truncmod(T.Cast("int64", turn), blocks)'
        return element(f"({chunk}) * {block} + {load * BLOCK * 4} + thread * 4", 4)

    loads = range(_LOADS)
    thread = [] if kind == "fill" else [f"x{i} = {at(0, i)}" for i in loads]
    if kind == "read":
        # The data is never negative: the store only keeps the loads alive.
        thread += [
            f"x = {' + '.join(f'x{i}' for i in loads)}",
            f"total = {' + '.join(f'T.Shuffle([x], [{lane}])' for lane in range(4))}",
            "if total < 0:",
            "    A[0] = total",
        ]
    else:
        value = {"update": "x{} + T.Broadcast(1, 4)", "copy": "x{}", "fill": "T.Broadcast(1, 4)"}
        thread += [f"{at(streams - 1, i)} = {value[kind].format(i)}" for i in loads]
    nest = _in_blocks("turn", 'T.Cast("int32", blocks) * steps', thread)
    accesses = 2 if kind in ("update", "copy") else 1
    return memory_probe(kind, nest, accesses * block, streams * block)


def _in_blocks(name: str, blocks: str, thread: list[str]) -> list[str]:
    return _bound(name, blocks, "blockIdx.x", _bound("thread", BLOCK, "threadIdx.x", thread))


def _bound(name: str, extent: object, axis: str, body: list[str]) -> list[str]:
    return [f'for {name} in T.thread_binding({extent}, thread="{axis}"):', *indent(body)]
