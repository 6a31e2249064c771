import itertools
from unittest import mock

import pytest

from tvm_roofline_widget.measure.machine.probes import sampling
from tvm_roofline_widget.measure.machine.probes.sampling import Sampler, measure

pytestmark = pytest.mark.latest_only


class FakeMachine:
    """Probes whose speed, and share of the CPU, are functions of a clock that only they move."""

    def __init__(self, speed=lambda now: 1.0, share=lambda now: 1.0):
        self.now = self.cpu = 0.0
        self.speed, self.share = speed, share

    def sampler(self, key, rate, work=100, overhead=0.0):
        def run(steps, repeat):
            seconds = overhead + steps * work / (rate * 1e9 * self.speed(self.now))
            self.cpu += (repeat + 1) * seconds * self.share(self.now)
            self.now += (repeat + 1) * seconds
            return [seconds] * repeat

        return Sampler(key, run, work, cores=1)

    def measure(self, *samplers):
        clocks = {"perf_counter": lambda: self.now, "process_time": lambda: self.cpu}
        with mock.patch.multiple(sampling, **clocks):
            return measure(samplers, 1.0)


def test_a_quiet_machine_is_measured_once_and_the_best_pattern_wins():
    machine = FakeMachine()
    found = machine.measure(
        machine.sampler("a", 10), machine.sampler("a", 30), machine.sampler("b", 5)
    )
    assert {key: reading.value for key, reading in found.items()} == pytest.approx(
        {"a": 30, "b": 5}
    )
    assert all(reading.steady for reading in found.values())
    assert 1.0 <= machine.now < 1.1


def test_the_cost_of_a_call_does_not_lower_the_rate():
    machine = FakeMachine()
    assert machine.measure(machine.sampler("a", 100, overhead=5e-6))["a"].value > 99


def test_a_short_burst_spoils_no_probe():
    machine = FakeMachine(speed=lambda now: 0.3 if now < 0.6 else 1)
    found = machine.measure(*(machine.sampler(key, 10) for key in "abcdef"))
    assert [reading.value for reading in found.values()] == pytest.approx([10] * 6)


def test_a_crowded_attempt_is_repeated():
    def crowded_at_first(now):
        return 0.5 if now < 1.0 else 1

    machine = FakeMachine(crowded_at_first, crowded_at_first)
    reading = machine.measure(machine.sampler("a", 10))["a"]
    assert (reading.value, reading.steady) == (pytest.approx(10), True)


def test_a_machine_that_stays_crowded_is_flagged_in_bounded_time():
    machine = FakeMachine(lambda now: 0.5, lambda now: 0.5)
    assert not machine.measure(machine.sampler("a", 10))["a"].steady
    assert 2.0 <= machine.now < 2.1


def test_a_best_rate_that_never_recurs_is_kept_but_flagged():
    calls = itertools.count()
    machine = FakeMachine(speed=lambda now: 1 if next(calls) == 20 else 0.6)
    reading = machine.measure(machine.sampler("a", 10))["a"]
    assert (reading.value, reading.steady) == (pytest.approx(10), False)


def test_slow_patterns_that_are_far_behind_drop_out():
    machine = FakeMachine()
    ahead, behind = machine.sampler("a", 40, work=5e8), machine.sampler("a", 10, work=5e8)
    machine.measure(ahead, behind)
    assert len(behind.rates) == 2 < len(ahead.rates)
