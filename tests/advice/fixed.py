"""Profiles real kernels, but with the times and the CPU that a test dictates."""

from dataclasses import replace
from unittest import mock

import tvm_roofline_widget as rl
from tests.advice.cases import CPU
from tvm_roofline_widget.core.findings import Host, Times
from tvm_roofline_widget.core.roofs import ComputeRoof, MemoryRoof, Roofs
from tvm_roofline_widget.optimizer.rules.cpu import Cpu
from tvm_roofline_widget.profiler import reporting

NAME = "test CPU"


def cpu(threads=1, cores=None):
    """100 GFLOP/s and 100 GB/s a thread; 12 GFLOP/s in scalar code."""
    compute = (
        ComputeRoof("float32", "float32", 100 * threads),
        ComputeRoof("int32", "int32", 100 * threads),
        ComputeRoof("float32 scalar", "float32", 12 * threads, ceiling=True),
    )
    memory = (MemoryRoof("DRAM", "read", 100 * threads),)
    return Roofs(NAME, threads, compute, memory, cores=cores or threads, vector_bits=256)


def profile(model, time_us, *, threads=1, machine=None, on_cpu=True, **options):
    """Every kernel takes `time_us`, on a CPU with 256-bit vectors, and all else no time."""
    assemble = reporting.assemble
    bits = 128 if options.get("target") == "llvm" else 256

    def dictate(findings, *rest):
        rows = tuple(
            replace(
                row,
                times=Times("in_model", time_us if row.kind == "kernel" else 0.001, 0.0, 10),
                tir=replace(row.tir, vector_bits=bits if on_cpu else None),
                on_cpu=on_cpu,
            )
            for row in findings.rows
        )
        host = Host(NAME, threads, 256) if on_cpu else None
        return assemble(replace(findings, rows=rows, host=host), *rest)

    with (
        mock.patch.object(reporting, "assemble", dictate),
        # These kernels are harmless, and a child process takes seconds to start.
        mock.patch("tvm_roofline_widget.measure.runner.needs_child", lambda *_: False),
        mock.patch.object(Cpu, "of", lambda *_: replace(CPU, vector_bits=bits, threads=threads)),
    ):
        return rl.profile(model, machine=machine or cpu(threads), budget=0, **options)


def advice(report):
    return " ".join(filter(None, (row.advice for row in report._data.rows)))
