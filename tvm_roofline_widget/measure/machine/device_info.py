"""Finds out what device is at hand, here or across an RPC session."""

import contextlib
import functools
import os
import platform
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tvm
from tvm.target import Target

from ...core.errors import RooflineError
from ...tvm_glue.connection import ConnectionLostError, RpcConnection
from . import targets
from .cgroups import Limits, granted_cpus, read_limits
from .probes.tvmscript import ProbeKernel, compile_probes
from .topology import READ_BYTES, CpuInfo, FileReader, describe_cpu, read_local

_PATH_BYTES = 4096
_IDENTITY_FILES = (
    "/proc/sys/kernel/hostname",
    "/etc/machine-id",
    "/sys/firmware/devicetree/base/serial-number",
)
_READ_FILE = f"""
@T.prim_func(s_tir=True)
def read_file(A: T.Buffer(({_PATH_BYTES + READ_BYTES},), "uint8")):
    file = T.alloc_buffer((1,), "int32", scope="local")
    file[0] = T.call_extern("int32", "open", T.address_of(A[0]), 0)
    if file[0] >= 0:
        T.call_extern("int32", "read", file[0], T.address_of(A[{_PATH_BYTES}]),
                      T.int64({READ_BYTES}))
        T.call_extern("int32", "close", file[0])
"""


@dataclass(frozen=True)
class DeviceInfo:
    """A device, without a handle on it."""

    name: str
    native: Any
    """The target that uses all of it."""
    signature: tuple[str, ...]
    """What tells it from other devices; empty if nothing does."""
    cpus: tuple[int, ...] = ()
    limits: Limits = field(default_factory=Limits)
    """Those of a CPU's container."""

    @property
    def usable_cpus(self) -> float | None:
        """How many logical CPUs the process can keep busy, if that is known."""
        return min(filter(None, (len(self.cpus), self.limits.cpus)), default=None)


@functools.cache
def local_cpu() -> DeviceInfo:
    cpu, native = describe_cpu(read_local), targets.host_target()
    name = _cpu_name(cpu, native, platform.processor())
    # Unless told not to, TVM pins its threads, the caller's too, whatever their mask was before.
    binds = os.environ.get("TVM_BIND_THREADS", "1").strip() == "1"
    cpus = _unpinned_cpus() if binds and cpu.allowed else cpu.allowed
    limits = read_limits(read_local)
    signature = (name, str(native), f"{len(cpus)} of {os.cpu_count()}", str(limits))
    return DeviceInfo(name, native, signature, cpus, limits)


def _unpinned_cpus() -> tuple[int, ...]:
    """The CPUs that Linux grants a thread that asks for all. It is one that we then throw away."""

    def widest() -> tuple[int, ...]:
        with contextlib.suppress(OSError):  # a sandbox that forbids this has kept TVM from pinning
            os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))
        return tuple(sorted(os.sched_getaffinity(0)))

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(widest).result()


def remote_cpu(connection: RpcConnection, target: Any) -> DeviceInfo:
    """Describe the CPU behind a session. `target` is the user's target for it, or None."""
    named = connection.cpu_target()
    if named is None and target is None:
        raise RooflineError(
            "The remote device's TVM has no LLVM, so it cannot name its CPU. Pass a target, such "
            'as {"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "cortex-a76"}.'
        )
    base = target if named is None else named
    read = remote_reader(connection, base)
    cpu = describe_cpu(read)
    native = targets.with_cpuinfo(base, cpu.flags)
    ids = [read(path).strip() for path in _IDENTITY_FILES]
    name = f"{_cpu_name(cpu, native, '')} on {ids[0] or 'a remote device'}"
    # The session may have run a kernel, and so be pinned.
    cpus, limits = granted_cpus(read) or cpu.allowed, read_limits(read)
    signature = (name, str(native), str(len(cpus)), str(limits), *ids) if any(ids) else ()
    return DeviceInfo(name, native, signature, cpus, limits)


def gpu(device: Any, target: Any, host: DeviceInfo) -> DeviceInfo:
    """A GPU, whose kernels are launched by the CPU `host`."""
    name = attribute(device, "device_name") or f"{target.kind.name} device"
    config = {key: value for key, value in target.export().items() if key != "host"}
    version = attribute(device, "compute_version")
    if target.kind.name == "cuda" and version:
        # The device's own generation, which the user's target may fall short of.
        config = {"kind": "cuda", "arch": "sm_" + version.replace(".", "")}
    sizes = [attribute(device, key) for key in ("multi_processor_count", "total_global_memory")]
    signature = (*host.signature, name, str(device.index), str(sizes)) if host.signature else ()
    return DeviceInfo(name, Target(config, host=host.native), signature)


def attribute(device: Any, name: str) -> Any:
    """What the driver says about a device; None where it does not know."""
    try:
        value = getattr(device, name)
    except (RuntimeError, AttributeError):
        return None
    return None if isinstance(value, int) and value <= 0 else value


def remote_reader(connection: RpcConnection, target: Any) -> FileReader:
    """Reads the device's description of its CPU through a kernel, as its runtime has no call."""
    if "linux" not in targets.triple(target):
        return lambda path: ""
    if targets.architecture(targets.triple(target)) in ("x86_64", "aarch64"):
        # We have yet to learn whether the CPU has the features that the target claims.
        target = Target({"kind": "llvm", "mtriple": targets.triple(target)})
    loaded = connection.load(compile_probes([ProbeKernel("read_file", _READ_FILE)], target))

    def request(path: str) -> str:
        data = np.frombuffer(path.encode().ljust(_PATH_BYTES + READ_BYTES, b"\0"), "uint8")
        tensor = tvm.runtime.tensor(data, connection.session.cpu())
        loaded["read_file"](tensor)
        text: bytes = tensor.numpy()[_PATH_BYTES:].tobytes()
        return text.rstrip(b"\0").decode(errors="replace")

    def read(path: str) -> str:
        try:
            return connection.call(lambda: request(path))
        except ConnectionLostError:
            raise
        except RuntimeError:
            return ""

    return read


def _cpu_name(cpu: CpuInfo, native: Any, fallback: str) -> str:
    core = str(native.attrs.get("mcpu", "generic"))
    model = " ".join((cpu.model or fallback).split())
    model = model or targets.architecture(targets.triple(native))
    return model if core == "generic" else f"{model} ({core})"
