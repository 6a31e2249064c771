import subprocess
import sys
import time

import pytest

from tvm_roofline_widget.measure.machine import cache
from tvm_roofline_widget.measure.machine.cache import Cache
from tvm_roofline_widget.measure.machine.probes.sampling import Reading

pytestmark = pytest.mark.latest_only
READINGS = {"steady": Reading(97.5), "disturbed": Reading(12.0, steady=False)}


def test_devices_are_kept_apart_and_readings_accumulate(quick):
    Cache("a").write(READINGS)
    Cache("a").write({"more": Reading(1.0)})
    assert Cache("a").read() == {**READINGS, "more": Reading(1.0)}
    assert Cache("b").read() == {}
    Cache("a").write({"only": Reading(2.0)}, replace=True)
    assert list(Cache("a").read()) == ["only"]


@pytest.mark.parametrize(
    ("minutes", "left"),
    [(9, ["steady", "disturbed"]), (11, ["steady"]), (31 * 24 * 60, []), (-31 * 24 * 60, [])],
)
def test_nothing_is_kept_for_ever(quick, monkeypatch, minutes, left):
    Cache("a").write(READINGS)
    later = time.time() + 60 * minutes
    monkeypatch.setattr(cache.time, "time", lambda: later)
    assert list(Cache("a").read()) == left


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-9],
        lambda data: data.replace(b"97.5", b"null"),
        lambda data: b"",
        lambda data: b"[]",
        lambda data: b"\xff\x00\xfe",
        lambda data: b"[" * 100_000,
    ],
)
def test_a_damaged_file_counts_as_empty_and_is_replaced(quick, damage):
    Cache("a").write(READINGS)
    (file,) = quick.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert Cache("a").read() == {}
    Cache("a").write(READINGS)
    assert Cache("a").read() == READINGS


def test_without_a_writable_folder_the_process_remembers_and_says_so(quick):
    quick.write_text("a file where the folder should be")
    with Cache("a").locked(local=True):
        Cache("a").write(READINGS)
    assert Cache("a").read() == READINGS
    assert "TVM_ROOFLINE_CACHE_DIR" in Cache("a").notes[0]


def test_a_device_without_a_name_is_remembered_for_its_session_alone(quick):
    class Session:
        pass

    first, second = Session(), Session()
    Cache(None, first).write(READINGS)
    assert (Cache(None, first).read(), Cache(None, second).read()) == (READINGS, {})
    assert not quick.exists()


def test_processes_wait_for_each_other_and_lose_nothing(quick):
    code = """
from tvm_roofline_widget.measure.machine.cache import Cache, Reading
for _ in range(25):
    with Cache("a").locked(local=True):
        count = Cache("a").read().get("count", Reading(0)).value
        Cache("a").write({"count": Reading(count + 1)})
"""
    children = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]
    assert [child.wait(100) for child in children] == [0, 0, 0]
    assert Cache("a").read()["count"].value == 75
