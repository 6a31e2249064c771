"""A process in which TVM's own CUDA runtime and NVRTC work over a driver that runs no kernel.

It shows what is compiled for which arch, what is launched on which GPU, and what errors say. It
says nothing of results or of speed.
"""

import multiprocessing
import os
import pickle
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path
from unittest import mock

import cloudpickle
from tvm.support import nvcc
from tvm.target import Target

DRIVER, RUNTIME = "libcuda.so.1", "libcudart.so.13"
_compile, _binaries = nvcc.compile_cuda, {}


def compile_libraries(folder):
    """Against NVIDIA's own headers, which the `cuda` extra installs."""
    here = Path(__file__).parent
    header = next(f for f in metadata.files("nvidia-cuda-runtime") if f.name == "cuda.h")
    command = ["cc", "-shared", "-fPIC", f"-I{header.locate().parent}"]
    versions = folder / "versions"
    versions.write_text(f"{RUNTIME} {{ global: *; }};")
    for name, inputs in (
        (DRIVER, [here / "driver.c"]),
        (RUNTIME, [here / "runtime.c", folder / DRIVER, f"-Wl,--version-script={versions}"]),
    ):
        subprocess.run([*command, *inputs, f"-Wl,-soname,{name}", "-o", folder / name], check=True)
    return folder


class StandIn:
    """A Python process that sees GPUs of the listed compute capabilities, like "80,90"."""

    def __init__(self, libraries, scratch, gpus, **variables):
        # No toolkit of this machine's, and no setting of the user's, may decide a test.
        ours = {k: v for k, v in os.environ.items() if "CUDA" not in k}
        self._log, self._roofs = scratch / "driver.log", scratch / "roofs"
        ours |= {
            "LD_LIBRARY_PATH": os.pathsep.join(map(str, (scratch, libraries))),
            "STAND_IN_GPUS": gpus,
            "STAND_IN_LOG": str(self._log),
            "TVM_ROOFLINE_CACHE_DIR": str(self._roofs),
        }
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with mock.patch.dict(os.environ, ours | variables, clear=True):
            self._pool.submit(os.getpid).result()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pool.shutdown()

    def run(self, function):
        """Calls it there, with an empty log and no measured roofs, and gives its result."""
        shutil.rmtree(self._roofs, ignore_errors=True)
        self._log.write_text("")
        return self._pool.submit(_call, cloudpickle.dumps(function)).result()

    def events(self, kind):
        """(GPU, arch) for each "load" of the last run, or (GPU, kernel) for each "launch"."""
        lines = (line.split() for line in self._log.read_text().splitlines())
        return {(int(gpu), detail) for event, gpu, detail in lines if event == kind}


def _call(pickled):
    # Before anything looks for one, the toolkit is made to be absent.
    with mock.patch.multiple(nvcc, find_cuda_path=_only_cuda_path, compile_cuda=_compile_once):
        return pickle.loads(pickled)()


def _compile_once(*arguments, **options):
    """NVRTC takes a second or more. What it makes also depends on the target and the variables."""
    key = repr((arguments, options, str(Target.current(allow_none=True)), dict(os.environ)))
    if key not in _binaries:
        _binaries[key] = _compile(*arguments, **options)
    return _binaries[key]


def _only_cuda_path():
    if "CUDA_PATH" not in os.environ:
        raise RuntimeError("Cannot find CUDA path")
    return os.environ["CUDA_PATH"]
