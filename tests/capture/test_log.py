"""Long runs are counted exactly, and are not decoded inside the user's calls."""

import pytest
import tvm
import tvm_ffi

import tvm_roofline_widget as rl
from tests.models import QUICK, Dense, chain_of_adds, kernels, ones, put, rows, vm_of, warned
from tvm_roofline_widget.measure.capture import backlog, log_reader
from tvm_roofline_widget.tvm_glue.hook import log
from tvm_roofline_widget.tvm_glue.watched_vm import fingerprinter


@pytest.fixture
def decoded(monkeypatch):
    """The records that have been decoded."""
    records, decode = [], log_reader.decode

    def listed(words):
        found = list(decode(words))
        records.extend(found)
        return found

    monkeypatch.setattr(log_reader, "decode", listed)
    return records


@pytest.mark.latest_only
def test_nothing_is_decoded_in_the_block_and_each_record_once(decoded):
    with rl.record(machine=QUICK["machine"], budget=0) as recording:
        vm = vm_of(chain_of_adds(50))
        vm.time_evaluator("main", tvm.cpu(), number=4000)(ones(16))
        for _ in range(1000):
            vm["main"](ones(16))
        assert not decoded
    assert kernels(recording.report).calls.tolist() == [50 * 5001]
    assert len(decoded) < 20


@pytest.mark.latest_only
def test_very_many_distinct_calls_are_decoded_as_they_come(monkeypatch, decoded):
    monkeypatch.setattr(log, "_WORD_LIMIT", 500)
    monkeypatch.setattr(backlog, "_UNDECODED_BYTES", 10_000)
    with rl.record(**QUICK) as recording:
        library, vm, a = tvm.compile(put, "llvm"), vm_of(Dense), ones(4, dtype="int32")
        for n in range(600):
            library(a, n)
            vm["main"](ones(1 + n % 2, 32), ones(32, 16))
        assert decoded
    calls = {"put": 600} | dict.fromkeys(["matmul", "matmul#2", "relu", "relu#2"], 300)
    assert kernels(recording.report).calls.to_dict() == calls


def test_a_run_too_long_to_check_is_not_repeated(monkeypatch):
    monkeypatch.setattr(log, "_CALL_LIMIT", 16)
    monkeypatch.setattr(backlog, "_FIRST_RUN_CALLS", 64)
    with rl.record(**QUICK) as long:
        vm_of(chain_of_adds(50))["main"](ones(16))
    assert set(rows(long.report).timing) == {"observed"} and warned(long.report, "too many calls")
    with rl.record(**QUICK) as many_short:
        vm_of(chain_of_adds(1)).time_evaluator("main", tvm.cpu(), number=500)(ones(16))
    assert set(rows(many_short.report).timing) == {"in_model"}


def test_entries_differ_by_shapes_types_and_integers_at_any_depth():
    fingerprint = fingerprinter()

    def calls():
        return [
            *[(), (ones(2, 3),), (ones(3, 2),), (ones(6),), (ones(6, dtype="int32"),)],
            *[(1,), (2,), (1, 2), ((1,), 2), ((1, 2),), (0.5,), (None,)],
            *[((ones(2), (ones(3),)),), ((ones(2), (ones(4),)),), (tvm_ffi.Array([ones(2)]),)],
            *[(tvm_ffi.Shape([1, 2]),), (tvm_ffi.Shape([1, 3]),)],
        ]

    first = [fingerprint(*call) for call in calls()]
    assert len(set(first)) == len(first)
    assert first == [fingerprint(*call) for call in calls()]
    assert fingerprint(0.5) == fingerprint(1.5)
