"""The loop that interleaves runs and its statistics, on simulated machines."""

import itertools
import math
import random
import statistics

import numpy as np
import pytest

from tests.compare.helpers import op, run
from tvm_roofline_widget.core.paired import PairedSamples, group_speedup, student_t, total_speedup
from tvm_roofline_widget.measure.timing import interleave as loop
from tvm_roofline_widget.report.compare.changes import compare_interleaved

pytestmark = pytest.mark.latest_only


@pytest.mark.parametrize(
    ("risk", "freedom", "tabled"),
    [
        (0.05, 1, 12.706),
        (0.01, 3, 5.841),
        (0.001, 3, 12.924),
        (0.01, 10, 3.169),
        (0.01, 5000, 2.577),
    ],
)
def test_students_t(risk, freedom, tabled):
    assert student_t(risk, freedom) == pytest.approx(tabled, rel=1e-3)


class Machine:
    """Its speed wanders, a run after the other side's is slower, and runs are interrupted."""

    def __init__(self, monkeypatch, seed, run_s, interruptions):
        self.now, self.random, self.level, self.last = 0.0, random.Random(seed), 0.0, None
        self.run_s, self.interruptions, self.order = run_s, interruptions, []
        self.bias = self.random.gauss(0, 0.003)
        self.place()
        monkeypatch.setattr(loop, "perf_counter", lambda: self.now)
        monkeypatch.setattr(loop, "Random", lambda: random.Random(seed))

    def place(self):
        self.luck = self.random.gauss(0, 0.01)

    def turn(self, side, work):
        self.level = 0.98 * self.level + self.random.gauss(0, 0.01)
        noise = self.level + self.random.gauss(0, 0.01) + side * (self.bias + self.luck)
        seconds = self.run_s * work * math.exp(noise) * (1.05 if side != self.last else 1)
        seconds *= 1 + 4 * self.random.random() * (self.random.random() < self.interruptions)
        self.now, self.last = self.now + seconds, side
        self.order.append(side)
        return 1e6 * seconds

    def turns(self, work=1.0, seconds=4.0):
        sides = [lambda: self.turn(0, 1.0), lambda: self.turn(1, work)]
        return loop.time_interleaved(sides, seconds, self.place)


@pytest.mark.parametrize(
    ("run_s", "interruptions", "work"), [(0.003, 0.01, 1.03), (0.003, 0.2, 1.1), (5.0, 0.0, 1.5)]
)
def test_no_change_is_seldom_called_one_and_more_work_is_caught(
    monkeypatch, run_s, interruptions, work
):
    def intervals(work):
        machines = (Machine(monkeypatch, seed, run_s, interruptions) for seed in range(60))
        return [total_speedup(machine.turns(work)).interval for machine in machines]

    assert sum(interval.excludes_one for interval in intervals(1.0)) <= 2
    slower = intervals(work)
    assert sum(high < 1 for _, high in slower) >= 57
    assert sum(low <= 1 / work <= high for low, high in slower) >= 57


def test_rounds_are_balanced_and_in_no_fixed_order(monkeypatch):
    machine = Machine(monkeypatch, 0, 0.003, 0)
    turns = machine.turns()
    rounds = {tuple(machine.order[at : at + 4]) for at in range(0, len(machine.order), 4)}
    assert rounds == {(0, 1, 1, 0), (1, 0, 0, 1)}
    assert turns.after_led == [bool(side) for side in machine.order[::2]]


def test_it_ends_early_when_calm_within_the_budget_when_not_and_after_four_turns(monkeypatch):
    calm = Machine(monkeypatch, 0, 0.003, 0)
    calm.turns()
    wild = Machine(monkeypatch, 0, 0.02, 0.6)
    wild.turns()
    assert calm.now < 2.5 and 3.5 < wild.now < 4.3
    assert len(Machine(monkeypatch, 0, 5.0, 0).turns().blocks) == 4


def paired_samples(before_us, after_us):
    count = len(before_us)
    led = list(itertools.islice(itertools.cycle((False, True, True, False)), count))
    return PairedSamples([at // 4 for at in range(count)], led, (list(before_us), list(after_us)))


def test_of_fifty_unchanged_groups_seldom_any_is_called_changed():
    rng = np.random.default_rng(0)
    turns = paired_samples([1] * 6, [1] * 6)

    def any_verdict(groups):
        times = 1000 * rng.lognormal(0, 0.3, (50, 2, 6))
        found = (group_speedup(turns, pair, groups=groups, calls=1) for pair in times)
        return any(speedup.interval.excludes_one for speedup in found)

    assert sum(any_verdict(50) for _ in range(40)) <= 2
    assert sum(any_verdict(1) for _ in range(40)) >= 8


def test_a_few_cache_misses_are_no_change_but_many_warm_calls_can_show_one():
    turns = paired_samples([2000] * 40, [2000] * 40)
    lone = group_speedup(turns, ([0.44] * 40, [0.2] * 40), groups=5, calls=1)
    many = group_speedup(turns, ([440] * 40, [200] * 40), groups=5, calls=1000)
    assert not lone.interval.excludes_one and many.interval.excludes_one


def test_each_group_is_judged_by_the_sum_of_its_rows():
    before = run(
        op("matmul", "8x8 8x8", 1024, 900.0),
        op("relu", "8x8 8x8", 64, 100.0),
        op("softmax", "4 4", 16, 500.0),
        op("pad", "3 5", 0, 50.0),
    )
    after = run(op("fused_matmul_relu", "8x8 8x8", 1088, 250.0), op("softmax", "4 4", 16, 505.0))
    drift = np.linspace(1, 3, 40)
    rows_us = [{r.name: r.time_us * drift for r in side._data.rows} for side in (before, after)]
    data = compare_interleaved(
        before._data, after._data, paired_samples(1550 * drift, 755 * drift), rows_us
    )
    assert (data.speedup, data.significant, data.turns) == (pytest.approx(1550 / 755), True, 40)
    fused, softmax, pad = data.changes
    assert (fused.speedup, fused.significant) == (pytest.approx(4), True)
    assert statistics.geometric_mean(fused.interval) == pytest.approx(4)
    assert (softmax.speedup, softmax.significant) == (pytest.approx(500 / 505), False)
    assert (pad.before_us, pad.speedup, pad.significant, pad.interval) == (50, None, None, None)


def test_a_wide_interval_says_what_could_not_be_told():
    side = run(op("matmul", "8 8"))._data
    data = compare_interleaved(side, side, paired_samples([100, 130, 90, 100], [120, 100, 100, 90]))
    assert data.significant is False
    assert "In 4 turns each" in data.doubt and data.doubt in data.warnings


def test_time_in_which_another_process_had_the_cpu_is_left_out(monkeypatch):
    cpu_s = itertools.count(step=0.0084)
    monkeypatch.setattr(loop, "thread_time", cpu_s.__next__)
    samples = loop.less_waiting(lambda: [0.002, 0.005, 0.002], calls=4)
    assert samples == pytest.approx([0.002, 0.0021, 0.002])
