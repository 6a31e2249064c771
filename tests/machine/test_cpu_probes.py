"""A probe must do the work that it claims: its results and its instructions show that."""

import re

import numpy as np
import pytest
import tvm
from tvm.target import Target

from tvm_roofline_widget.measure.machine.compute_roofs import cpu_plans
from tvm_roofline_widget.measure.machine.probes import cpu_kernels
from tvm_roofline_widget.measure.machine.probes.tvmscript import compile_probes
from tvm_roofline_widget.measure.machine.targets import host_target, vector_bits

TASKS, STEPS, BLOCKS, PITCH = 2, 3, 5, 4096
BITS = vector_bits(None)


def run(kernel, data, *extra):
    tensor = tvm.runtime.tensor(data)
    compile_probes([kernel], host_target())[kernel.name](tensor, TASKS, STEPS, *extra)
    return tensor.numpy()


@pytest.mark.parametrize(
    ("dtype", "bits"), [("float32", BITS), ("float64", BITS), ("float32", None)]
)
def test_multiply_adds_match_their_count(dtype, bits):
    kernel = cpu_kernels.arithmetic("fma", dtype, bits, 12)
    expected = np.linspace(-0.9, -0.1, TASKS * kernel.elements).astype(dtype)
    result = run(kernel, expected)
    for _ in range(STEPS * kernel.work // kernel.elements // 2):
        expected = expected * expected + expected
    np.testing.assert_allclose(result, expected, rtol=1e-5)


def test_integer_adds_match_their_count():
    kernel = cpu_kernels.arithmetic("add", "int8", BITS, 12)
    data = np.random.default_rng(0).integers(-128, 128, TASKS * kernel.elements, "int8")
    result = run(kernel, data)
    chains = data.reshape(TASKS, 12, -1)
    for update in range(STEPS * kernel.work // chains.shape[2]):
        chains[:, update % 12] += chains[:, (update + 1) % 12]
    np.testing.assert_array_equal(result, data)


@pytest.mark.parametrize("kernel", cpu_kernels.readers(BITS), ids=lambda kernel: kernel.name)
def test_a_reader_reads_each_counted_byte_once_a_step(kernel):
    data = np.random.default_rng(0).integers(0, 1000, (TASKS, PITCH), "int32")
    sums = run(kernel, data.ravel(), BLOCKS, PITCH).reshape(TASKS, PITCH)[:, : BITS // 32].sum(1)
    np.testing.assert_array_equal(sums, STEPS * data[:, : BLOCKS * kernel.work // 4].sum(1))


@pytest.mark.parametrize(("reads", "writes"), [(1, 1), (2, 2), (4, 4), (2, 1), (3, 2)])
def test_an_update_touches_each_counted_byte_once_a_step(reads, writes):
    kernel = cpu_kernels.update(reads, writes, BITS)
    length = BLOCKS * kernel.work // 4 // (reads + writes)
    data = np.random.default_rng(0).integers(0, 1000, (TASKS, PITCH), "int32")
    result = run(kernel, data.ravel(), BLOCKS, PITCH)
    streams = [data[:, i * length : (i + 1) * length] for i in range(reads)]
    for stream in streams[:writes]:
        stream += STEPS * (sum(streams[writes:]) if reads > writes else 1)
    np.testing.assert_array_equal(result, data.ravel())


def test_the_library_calls_move_the_counted_bytes():
    data = np.arange(1, 1 + TASKS * PITCH, dtype="int32")
    fill, copy = cpu_kernels.memset(), cpu_kernels.memcpy()
    assert 4 * (run(fill, data, BLOCKS, PITCH) == 0).sum() == TASKS * BLOCKS * fill.work
    assert 2 * 4 * (run(copy, data, BLOCKS, PITCH) != data).sum() == TASKS * BLOCKS * copy.work


def test_no_probe_keeps_its_values_on_the_heap():
    kernels = [
        *cpu_kernels.readers(512),
        *cpu_kernels.writers(512),
        cpu_kernels.arithmetic("fma", "float32", 512, 24),
    ]
    assert "AllocWorkspace" not in compile_probes(kernels, target_for("znver4")).inspect_source(
        "ll"
    )


def target_for(cpu):
    triple = "aarch64-linux-gnu" if cpu.startswith(("cortex", "neoverse")) else "x86_64-linux-gnu"
    return Target({"kind": "llvm", "mtriple": triple, "mcpu": cpu})


def busiest_loop(assembly, instruction):
    """The instructions of the innermost loop that has the most of `instruction`."""
    loops = []
    for start in re.finditer(r"^(\.LBB\w+):", assembly, re.MULTILINE):
        rest = assembly[start.end() :].split("\n.LBB")[0]
        lines = re.findall(r"^\t([a-z].*)", rest, re.MULTILINE)
        ends = [i for i, line in enumerate(lines) if line.endswith(start[1])]
        loops += [lines[: ends[0] + 1]] if ends else []
    return max(loops, key=lambda lines: sum(bool(re.match(instruction, x)) for x in lines))


@pytest.mark.parametrize(
    ("cpu", "dtype", "line", "kernel", "instruction", "operations"),
    [
        ("cortex-a72", "float32", "", "fma", r"fmla\tv\d+\.4s", 8),
        ("cortex-a72", "float64", "", "fma", r"fmla\tv\d+\.2d", 4),
        ("cortex-a72", "float32", "scalar", "fma", r"fmadd\ts", 2),
        ("cortex-a72", "int16", "", "mla", r"mla\tv\d+\.8h", 16),
        ("cortex-a76", "float16", "", "fma_float16", r"fmla\tv\d+\.8h", 16),
        ("cortex-a76", "int8", "", "dot", r"sdot\tv\d+\.4s", 32),
        ("neoverse-v1", "int32", "", "dot_int8_smmla", r"smmla\tv\d+\.4s", 64),
        ("znver3", "float32", "", "fma", r"vfmadd\d+ps\t%ymm", 16),
        ("znver3", "float32", "scalar", "fma", r"vfmadd\d+ss", 2),
        ("znver3", "int8", "", "add", r"vpaddb\t%ymm", 32),
        ("znver3", "int32", "", "dot", r"vpmaddwd\t%ymm", 32),
        ("skylake-avx512", "float32", "", "fma", r"vfmadd\d+ps\t%zmm", 32),
        ("skylake-avx512", "int64", "", "logic", r"vpternlog.*%zmm", 16),
        ("skylake-avx512", "int16", "", "dot", r"vpmaddwd\t%zmm", 64),
        ("cascadelake", "int8", "", "dot", r"vpdpbusd\t%zmm", 128),
        ("alderlake", "int8", "", "dot", r".*vpdpbusd\t%ymm", 64),
        ("znver3", "int8", "dot product", "dot", r"vpmaddubsw\t%ymm", 64),
        ("znver4", "int8", "dot product", "dot", r"vpdpbusd\t%zmm", 128),
        ("znver4", "bfloat16", "dot product", "dot", r"vdpbf16ps\t%zmm", 64),
        ("neoverse-v1", "int8", "dot product", "dot", r"usdot\tv\d+\.4s", 32),
        ("neoverse-v1", "bfloat16", "dot product", "dot", r"bfdot\tv\d+\.4s", 16),
        ("x86-64", "float32", "", "unfused", r"mulps", 8),
    ],
)
def test_the_loop_holds_the_counted_instructions_and_stays_in_registers(
    cpu, dtype, line, kernel, instruction, operations
):
    (found,) = (x for x in cpu_plans(dtype, target_for(cpu), None, 1) if x.suffix == line)
    (probe,) = (probe for probe in found.probes if probe.kernel.name.startswith(kernel))
    assembly = (
        compile_probes([probe.kernel], probe.target).inspect_source("asm").replace("{vex}\t", "")
    )
    loop = busiest_loop(assembly, instruction)
    done = operations * sum(bool(re.match(instruction, text)) for text in loop)
    # LLVM may unroll the loop, so it holds a whole number of steps.
    assert done > 0
    assert done % probe.kernel.work == 0
    assert not [text for text in loop if re.search(r"\(%r|\[(sp|x)", text) and "lea" not in text]
