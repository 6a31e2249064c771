"""Each part of CUDA that can be missing is named, on TVM's own CUDA runtime."""

import contextlib
import os
import re
import sys
from unittest import mock

import pytest
import tvm

import tvm_roofline_widget as rl
from tests.cuda import models
from tests.cuda.stand_in.process import DRIVER, RUNTIME
from tests.estimate.helpers import CPU
from tests.models import kernels
from tvm_roofline_widget.measure.machine import cache

pytestmark = pytest.mark.slow
EXTRA = re.escape('pip install "tvm-roofline-widget[cuda]"')


def profile(target="cuda"):
    report = rl.profile(models.product(8, "float32"), target=target, machine=CPU, budget=0)
    return kernels(report).timing.tolist()


def without_wheels():
    return mock.patch("tvm_roofline_widget.tvm_glue.cuda_libraries._in_wheel", lambda _: None)


@contextlib.contextmanager
def without_bindings():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cuda.bindings.nvrtc", None)
        yield


def test_the_extra_alone_is_enough_to_compile(gpus):
    assert gpus.run(profile) == ["isolated"]
    assert gpus.run(lambda: os.environ["CUDA_PATH"]).endswith("nvidia/cu13")


@pytest.mark.latest_only
def test_no_driver(stand_in, tmp_path):
    (tmp_path / DRIVER).touch()
    with stand_in("80") as process, pytest.raises(rl.RooflineError, match=r"NVIDIA's driver \("):
        process.run(profile)


@pytest.mark.latest_only
def test_no_runtime(stand_in, tmp_path):
    def attempt():
        with without_wheels():
            profile()

    (tmp_path / RUNTIME).touch()
    expected = rf"runtime \(libcudart.so.13\) is missing.*{EXTRA}"
    with stand_in("80") as process, pytest.raises(rl.RooflineError, match=expected):
        process.run(attempt)


def test_the_extras_runtime_is_given_to_a_tvm_that_found_none(stand_in, tmp_path):
    def has_runtime():
        return tvm.get_global_func("device_api.cuda", allow_missing=True) is not None

    (tmp_path / RUNTIME).touch()
    with stand_in("80") as process:
        assert not process.run(has_runtime)
        # That is NVIDIA's own runtime, which sees through our driver.
        with pytest.raises(rl.RooflineError, match=r"driver is too old|CUDA says"):
            process.run(profile)
        assert process.run(has_runtime)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"STAND_IN_OLD_DRIVER": "1"}, "driver is too old for CUDA 13"),
        ({"STAND_IN_GPUS": "", "CUDA_VISIBLE_DEVICES": ""}, "detected. CUDA_VISIBLE_DEVICES is ''"),
        ({"CUDA_PATH": "/nowhere"}, r"headers \(cuda_runtime.h\) are not in CUDA_PATH.*/nowhere"),
        ({"TVM_CUDA_COMPILE_MODE": "nvcc", "PATH": ""}, "nvcc, which is not on the PATH"),
    ],
)
def test_a_cause_in_the_environment(gpus, variables, cause):
    def attempt():
        with mock.patch.dict(os.environ, variables):
            profile()

    with pytest.raises(rl.RooflineError, match=cause):
        gpus.run(attempt)


def test_no_headers(gpus):
    def attempt():
        with without_wheels(), mock.patch.dict(os.environ):
            os.environ.pop("CUDA_PATH", None)  # An earlier test had it set from the wheel.
            profile()

    expected = rf"headers \(cuda_runtime.h\) are missing.*{EXTRA}"
    with pytest.raises(rl.RooflineError, match=expected):
        gpus.run(attempt)


def test_no_bindings_is_named_and_leaves_no_failed_roofs_behind(gpus):
    def attempt(call):
        with (
            without_bindings(),
            mock.patch.object(cache.Cache, "write", side_effect=AssertionError),
        ):
            call()

    for call in (profile, lambda: rl.measure_machine("cuda")):
        with pytest.raises(rl.RooflineError, match=rf"cuda-bindings is missing.*{EXTRA}"):
            gpus.run(lambda call=call: attempt(call))


def test_an_estimate_needs_no_compiler(gpus):
    def estimate():
        with without_bindings():
            return kernels(rl.estimate(models.product(8, "float32"), "t4")).useful_ops.tolist()

    assert gpus.run(estimate) == [2 * 8**3]


def test_an_index_past_the_last_gpu(gpus):
    with pytest.raises(rl.RooflineError, match=r"with index 2.*CUDA finds 2, from index 0"):
        gpus.run(lambda: profile("cuda:2"))
