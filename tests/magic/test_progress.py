"""The line of progress in a terminal."""

import io
import sys
import threading
import time

import pytest

from tvm_roofline_widget.core import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def wait_for(self, text):
        deadline = time.monotonic() + 20
        while text not in self.getvalue():
            assert time.monotonic() < deadline, self.getvalue()
            time.sleep(0.001)


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    monkeypatch.setattr(progress, "_TICK_S", 0.001)


def test_stages_share_a_line_that_is_taken_back(monkeypatch):
    terminal, now, threads = Terminal(), [100], threading.active_count()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    with progress.waiting("Counting"):
        terminal.wait_for("Counting: 0 s")
        now[0] = 105
        with progress.progress("Repeating", 8) as advance:
            advance(2)
            now[0] = 107
            terminal.wait_for("Repeating, 25%: 2 s (7 s in all)")
        terminal.wait_for("Counting: 7 s")
    assert "\n" not in terminal.getvalue() and terminal.getvalue().endswith("\r\x1b[K")
    assert threading.active_count() == threads


@pytest.mark.parametrize(("stream", "silent"), [(io.StringIO, False), (Terminal, True)])
def test_a_log_or_a_quiet_run_gets_none(monkeypatch, stream, silent):
    monkeypatch.setattr(sys, "stderr", stream())
    with progress.silenced(silent), progress.waiting("Counting"):
        time.sleep(0.05)
    assert sys.stderr.getvalue() == ""
