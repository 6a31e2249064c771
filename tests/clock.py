"""A clock that only the test moves, in place of every clock that the profiler reads."""

import ctypes
import functools
import sys

import tvm
from tvm.runtime.module import BenchmarkResult

from tvm_roofline_widget.tvm_glue.hook import log

_CLOCK_GETTIME = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_int64))


class FakeClock:
    """Kernels still run for real, but take the time that the test says."""

    READING_NS = 10_000

    def __init__(self, monkeypatch):
        self.now_ns = 0
        self.kernel_s = lambda library: 1e-3
        """What TVM's timer reads for a call."""
        self.timed = []
        """(function, device, seconds in all) for each use of TVM's timer."""
        for name, module in list(sys.modules.items()):
            if name.startswith("tvm_roofline_widget.") and hasattr(module, "perf_counter"):
                monkeypatch.setattr(module, "perf_counter", lambda: self._read() / 1e9)
            if name.startswith("tvm_roofline_widget.") and hasattr(module, "thread_time"):
                monkeypatch.setattr(module, "thread_time", lambda: self.now_ns / 1e9)
        self._clock_gettime = _CLOCK_GETTIME(self._fill_timespec)
        monkeypatch.setattr(log, "native_hook", self._in_hook(log.native_hook))
        timer = self._in_timer(tvm.runtime.Module.time_evaluator)
        monkeypatch.setattr(tvm.runtime.Module, "time_evaluator", timer)

    def sleep(self, seconds):
        self.now_ns += round(seconds * 1e9)

    def _read(self):
        self.now_ns += self.READING_NS
        return self.now_ns

    def _fill_timespec(self, _clock_id, timespec):
        timespec[0], timespec[1] = divmod(self._read(), 10**9)
        return 0

    def _in_hook(self, native_hook):
        def hook(address, state):
            function = native_hook(address, state)
            state.clock = ctypes.cast(self._clock_gettime, ctypes.c_void_p).value
            state.fake_clock = self  # The hook may outlive the test.
            return function

        return hook

    def _in_timer(self, real):
        @functools.wraps(real)
        def time_evaluator(library, name, device, number, repeat):
            def evaluate(*arguments):
                real(library, name, device, 1, 1)(*arguments)
                each_s = self.kernel_s(library)
                self.timed.append((name, device, (1 + number * repeat) * each_s))
                self.sleep(self.timed[-1][2])
                return BenchmarkResult([each_s] * repeat)

            return evaluate

        return time_evaluator
