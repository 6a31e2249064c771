"""Decides whether a GPU kernel that we cannot see into may be timed on buffers of our own.

Code on a GPU reaches only the memory that it is given, so that is safe unless the host does part
of the work, or made-up integers could send the kernel astray or keep it waiting.
"""

from collections.abc import Sequence

from ...core.errors import RooflineError
from ...core.work import Argument, TensorSpec
from ...tvm_glue.tir_nodes import Node, descendants
from ...tvm_glue.tir_reader import TirReader
from ..capture.build import Build
from ..capture.call_stats import CallStats
from .device_arguments import ArgumentSource, is_synthetic_integer

BLIND = "they steer its work, and wrong ones could hang the GPU or lead it out of bounds."
_LEAVES_THE_KERNEL = ("packed", "extern", "invoke", "unknown")
_DESCRIBES_A_TENSOR = "runtime.cuTensorMapEncodeTiled"
"""The host's part of a kernel that copies by TMA. It only fills in a struct on the stack."""


def stays_on_the_gpu(stats: CallStats) -> bool:
    """Whether all that we cannot see into is in device code, and takes no address from outside."""
    if stats.build is None or stats.dependence is None:
        return False
    function = TirReader().function(stats.build.lowered[stats.function])
    if any(parameter.op == "pointer" for parameter in function.parameters):
        return False
    wide = any(parameter.dtype in ("int64", "uint64") for parameter in function.parameters)
    if stats.dependence.raw_pointers and wide:
        return False
    if any(_name(node).startswith("nvshmem") for node in descendants(function.body)):
        return False
    on_host = [function.body]
    for node in on_host:
        if any(word in _name(node) for word in _LEAVES_THE_KERNEL):
            return False
        if not (node.op == "for" and "Idx" in node.tag.kind):
            on_host += node.args
    return True


def depends_on_unknown_data(stats: CallStats, values: Sequence[ArgumentSource]) -> bool:
    """Whether integers that we would make up steer work that has no bound, or a KV cache's.

    One may be a lock, a counter, or a table that must agree with others.
    """
    unbounded = stats.counted is None or stats.counted.work.quality == "unknown"
    if not (unbounded or stats.traits.opaque or stats.in_cache):
        return False
    dependence = stats.dependence.parameters if stats.dependence else range(len(values))
    tensors = (at for at in dependence if isinstance(stats.arguments[at], TensorSpec))
    return any(is_synthetic_integer(values[at]) for at in tensors)


def refuse_blind_run(build: Build, name: str, values: Sequence[Argument], ask: str) -> None:
    """For a GPU kernel that is about to run alone, on made-up tensors where `values` has specs."""
    if depends_on_unknown_data(
        CallStats(build, name, "kernel", tuple(values), on_cpu=False), values
    ):
        raise RooflineError(f"{name!r} is not run on made-up integers: {BLIND} {ask}")


def _name(node: Node) -> str:
    if node.op == "call" and node.args and node.args[0].tag == _DESCRIBES_A_TENSOR:
        return _DESCRIBES_A_TENSOR
    return str(node.tag) if node.op == "call" else node.op
