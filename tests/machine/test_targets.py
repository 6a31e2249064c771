import pytest
from tvm.target import Target

from tvm_roofline_widget import RooflineError
from tvm_roofline_widget.measure.machine import targets
from tvm_roofline_widget.measure.machine.targets import (
    check_runnable,
    check_runnable_on,
    resolve_target,
    vector_bits,
)
from tvm_roofline_widget.report.files.presets import PRESETS


def x86(**options):
    return Target({"kind": "llvm", "mtriple": "x86_64-linux-gnu", **options})


def arm(**options):
    return Target({"kind": "llvm", "mtriple": "aarch64-linux-gnu", **options})


@pytest.mark.parametrize(
    "given", ["llvm", " llvm\n", '{"kind": "llvm"}', {"kind": "llvm"}, Target("llvm")]
)
def test_every_spelling_gives_the_same_target(given):
    assert str(resolve_target(given)) == str(Target("llvm"))


def test_no_target_is_this_cpu():
    assert resolve_target(None).attrs["mcpu"] == Target.from_device("cpu").attrs["mcpu"]


def test_tvm_knows_the_presets_targets():
    targets = [resolve_target(machine.target).attrs for machine in PRESETS.values()]
    chips = [str(attrs.get("arch") or attrs["mcpu"]).rstrip("a") for attrs in targets]
    assert chips == ["sm_90", "sm_80", "sm_89", "sm_75", "gfx942", "sm_90", "sm_100", "sm_89"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("llvm -mcpu=znver3", "no longer supported"),
        ("lvm", "Did you mean 'llvm'"),
        ("nvidia/a100", "Did you mean 'nvidia/nvidia-a100'"),
        ('{"kind":', "JSON"),
        ("", "does not accept"),
        ({"kind": "llvm", "cpu": "x"}, "'cpu'"),
        ({}, "does not accept"),
        (3, "not a target"),
    ],
)
def test_a_bad_target_is_explained(given, message):
    with pytest.raises(RooflineError, match=message):
        resolve_target(given)


@pytest.mark.parametrize(
    ("target", "bits"),
    [
        (x86(), 128),
        (x86(mcpu="native"), 128),
        (x86(mcpu="haswell"), 256),
        (x86(mattr=["+avx2"]), 256),
        (x86(mcpu="znver4"), 512),
        (x86(mcpu="skylake-avx512", mattr=["-avx512f"]), 256),
        (arm(), 128),
        (arm(mcpu="neoverse-v1"), 128),
        ({"kind": "llvm", "mtriple": "armv7l-linux-gnueabihf", "mattr": ["+neon"]}, 128),
        ({"kind": "llvm", "mtriple": "armv6-linux-gnueabihf"}, None),
        ("nvidia/nvidia-a100", None),
    ],
)
def test_vector_width(target, bits):
    assert vector_bits(target) == bits


def test_this_cpu_runs_its_own_and_generic_code_and_no_foreign_code():
    for target in (None, "llvm", "nvidia/nvidia-a100"):
        check_runnable(target)
    foreign = {"kind": "llvm", "mtriple": "riscv64-linux-gnu"}
    for target in (foreign, {"kind": "cuda", "arch": "sm_80", "host": foreign}):
        with pytest.raises(RooflineError, match=r"riscv64.*estimate"):
            check_runnable(target)


@pytest.mark.parametrize(
    ("target", "native", "message"),
    [
        (x86(mcpu="skylake-avx512"), x86(mcpu="znver3"), "avx512f"),
        (x86(mcpu="znver3"), x86(mcpu="skylake"), "sse4a"),
        (arm(mcpu="cortex-a76"), arm(mcpu="cortex-a72"), "dotprod"),
        (x86(mtriple="x86_64-pc-windows-msvc"), x86(), "windows"),
    ],
)
def test_what_a_cpu_lacks_is_named(target, native, message):
    with pytest.raises(RooflineError, match=message):
        check_runnable_on(target, native, "it")


def test_other_vendors_and_system_instructions_do_not_matter():
    check_runnable_on(x86(mcpu="skylake", mtriple="x86_64-pc-linux-gnu"), x86(mcpu="znver3"), "it")
    check_runnable_on(arm(mtriple="arm64-apple-macos"), arm(mtriple="aarch64-apple-darwin23"), "it")


def test_a_cpus_flags_overrule_its_name():
    flags = ["avx", "avx2", "fma", "f16c"]
    for named in (x86(mcpu="skylake-avx512"), x86()):
        assert vector_bits(targets.with_cpuinfo(named, flags)) == 256
