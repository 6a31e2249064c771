"""What won a kernel's search is kept on disk, for any model that has that kernel."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import relax

import tvm_roofline_widget as rl
from tests.algorithms.test_attention import softmax
from tests.models import module_of
from tests.optimize.helpers import (
    W1,
    W2,
    X,
    applied,
    assert_computes_two_layers,
    run,
    said,
    scheduled,
    two_layers,
)
from tvm_roofline_widget.measure.machine.device import Device
from tvm_roofline_widget.optimizer import cache
from tvm_roofline_widget.tvm_glue import machine_code
from tvm_roofline_widget.tvm_glue.ir_text import from_text, to_text

pytestmark = pytest.mark.usefixtures("dictated")


def entries():
    return sorted(Path(os.environ["TVM_ROOFLINE_CACHE_DIR"], "kernels").glob("*.json"))


@pytest.mark.parametrize("algorithms", [True, False], ids=["algorithms", "schedules"])
def test_other_weights_try_nothing(request, algorithms):
    algorithms or request.getfixturevalue("rules_alone")
    assert "cache" not in said(rl.optimize(two_layers(), X))
    result = rl.optimize(subject := two_layers(first=-W1), X)
    assert "2 with packed weights, 2 from the cache; 0 schedules tried" in said(result)
    assert result.comparison.agrees
    assert_computes_two_layers(result.mod, first=-W1)
    tvm.ir.assert_structural_equal(applied(result.script, subject), result.mod)


def test_a_layer_that_two_models_share_is_tuned_once():
    rl.optimize(two_layers(), X)
    first = module_of(lambda x: relax.op.nn.relu(relax.op.matmul(x, relax.const(W1))), x=X.shape)
    result = rl.optimize(first, X)
    assert "1 from the cache; 0 schedules tried" in said(result)
    np.testing.assert_allclose(run(result.mod, X), np.maximum(X @ W1, 0), atol=1e-4)


@pytest.mark.latest_only
@pytest.mark.parametrize("change", ["threads", "version", "target", "skip"])
def test_what_a_winner_depends_on_is_in_its_key(monkeypatch, change):
    rl.optimize(two_layers(), X)
    if change == "threads":
        monkeypatch.setattr(Device, "threads", 97)
    if change == "version":
        monkeypatch.setattr(cache, "_version", lambda: "another")
    options = {"target": {"target": "llvm"}, "skip": {"skip": "pack_weights"}}.get(change, {})
    assert "cache" not in said(rl.optimize(two_layers(), X, **options))


@pytest.mark.latest_only
def test_a_hit_that_is_wrong_is_found_out_and_replaced():
    rl.optimize(two_layers(), X)
    for file in entries():
        entry = json.loads(file.read_text())
        kernel = from_text(entry["best"]["start"])
        spoilt = tvm_ffi.structural_map(kernel, (tvm.tirx.Max, lambda old: old.a))
        entry["best"]["start"] = to_text(spoilt)
        file.write_text(json.dumps(entry))
    result = rl.optimize(two_layers(), X)
    assert "2 of 2 rescheduled, 2 with packed weights; 2 schedules tried" in said(result)
    assert_computes_two_layers(result.mod)
    assert_computes_two_layers((again := rl.optimize(two_layers(), X)).mod)
    assert "2 from the cache" in said(again)


@pytest.mark.latest_only
@pytest.mark.parametrize(
    "spoil", [lambda t: t[: len(t) // 2], lambda t: t.replace("root_index", "x")]
)
def test_a_damaged_entry_is_a_miss(spoil):
    rl.optimize(two_layers(), X)
    for file in entries():
        file.write_text(spoil(file.read_text()))
    assert "2 of 2 rescheduled, 2 with packed weights; 2" in said(rl.optimize(two_layers(), X))


@pytest.mark.latest_only
def test_a_folder_that_cannot_be_written_costs_only_the_cache(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TVM_ROOFLINE_CACHE_DIR", str(tmp_path / "file"))
    assert_computes_two_layers(rl.optimize(two_layers(), X).mod)


@pytest.mark.skipif(not machine_code.can_assemble(), reason="Its assembly is that of Linux.")
def test_machine_code_is_made_once_and_a_damaged_text_again(monkeypatch):
    made = []
    monkeypatch.setattr(machine_code, "FEWEST_FUNCTIONS", 2)
    monkeypatch.setattr(
        machine_code,
        "_assembled",
        lambda x, real=machine_code._assembled: made.append(1) or real(x),
    )
    rl.optimize(two_layers(activation=relax.op.sin), X)
    assert len(made) == 3  # The original, the rewritten graph, and the result.
    result = rl.optimize(two_layers(first=-W1, activation=relax.op.sin), X)
    assert len(made) == 3 and result.comparison.agrees and result.speedup > 1
    for file in entries():
        file.write_text(file.read_text().replace("module asm", "module"))
    assert rl.optimize(two_layers(activation=relax.op.sin), X).comparison.agrees
    assert len(made) == 6
    tvm.compile(result.mod, "llvm")
    assert len(made) == 6


@pytest.mark.skipif(not machine_code.can_assemble(), reason="Its assembly is that of Linux.")
def test_kept_code_runs_on_threads_with_scratch_and_still_refuses_a_wrong_shape(monkeypatch):
    module = rl.optimize(two_layers(activation=relax.op.nn.softmax), X).mod
    monkeypatch.setattr(machine_code, "FEWEST_FUNCTIONS", 1)
    with machine_code.reusing_code(lambda _, generate: generate()):
        executable = tvm.compile(module, tvm.target.Target.from_device("cpu"))
    (library,) = executable.mod.imports
    assert "module asm" in library.inspect_source()
    y = relax.VirtualMachine(executable, tvm.cpu())["main"](tvm.runtime.tensor(X)).numpy()
    np.testing.assert_allclose(y, softmax(X.astype("float64") @ W1) @ W2, atol=1e-4)
    name = next(name for name in scheduled(module) if "softmax" in name)
    with pytest.raises(ValueError, match="Mismatched"):
        library[name](*[tvm.runtime.tensor(X)] * 2)


def entry(us):
    return cache.CacheEntry(best=None, original_us=us, budget_s=None)


@pytest.mark.latest_only
def test_the_longest_unused_go_first(monkeypatch):
    cache.write_entries({name: entry(1) for name in "abc"})
    for age, file in enumerate(entries()):
        os.utime(file, (age, age))
    monkeypatch.setattr(cache, "MOST_BYTES", 3 * entries()[0].stat().st_size)
    assert cache.read_entry(cache.CacheEntry, "a") == entry(1)
    cache.write_entries({"d": entry(2)})
    assert [file.stem for file in entries()] == ["a", "c", "d"]


WRITER = """
import itertools, sys
sys.modules["torch"] = None
from tvm_roofline_widget.optimizer.cache import CachedRun, write_entries
for n in itertools.count():
    write_entries({"shared": CachedRun(findings=n, texts=[str(n) * 50_000])})
    n or print(flush=True)
"""


@pytest.mark.latest_only
def test_two_writers_and_a_kill_leave_only_whole_entries():
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER], stdout=subprocess.PIPE) for _ in "ab"
    ]
    try:
        assert all(writer.stdout.readline() for writer in writers)
        found = [cache.read_entry(cache.CachedRun, "shared") for _ in range(500)]
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()
    for each in (*found, cache.read_entry(cache.CachedRun, "shared")):
        assert each.texts == [str(each.findings) * 50_000]
