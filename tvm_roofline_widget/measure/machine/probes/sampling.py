"""Finds the best rate of each probe, and whether the machine was quiet enough to believe it.

Other work only ever slows a probe, so the best of many short samples is the estimate. The probes
are interleaved, which spreads each one's samples over the whole time: no burst spoils them all.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter, process_time
from typing import NamedTuple

SAMPLE_S = 0.001
"""Shorter than a time slice of the scheduler, and far longer than the start of a thread pool."""
ATTEMPTS = 3
_FULL_ROUND = 2
_MIN_ROUNDS = 3
_AGREEMENT = 0.9
_IN_THE_RUNNING = 0.8
_FAIR_SHARE = 0.8
_MAX_STEPS = 1 << 20
_LARGE_STEP = 32e6


class Reading(NamedTuple):
    """A measured value, and whether it was found again while the probe had its cores to itself."""

    value: float
    steady: bool = True


Readings = Mapping[str, Reading]


@dataclass
class Sampler:
    """One way to reach a rate. The best of the samplers with the same `key` makes its reading."""

    key: str
    run: Callable[[int, int], Sequence[float]]
    """Takes steps and repeats; gives the seconds of each repeat."""
    work: float
    """Operations or bytes in one step."""
    cores: float = 0
    """How many cores it keeps busy in this process; 0 if that is not to be checked."""
    steps: int = 1
    rates: list[float] = field(default_factory=list)
    """The best of each round, in 10⁹ a second."""

    @property
    def best(self) -> float:
        return max(self.rates, default=0.0)

    @property
    def slow(self) -> bool:
        """Whether a single step takes several samples' time."""
        # By its time alone, one preempted sample could make a small step look slow.
        return self.work > max(_LARGE_STEP, 3 * SAMPLE_S * self.best * 1e9)

    def calibrate(self) -> None:
        """Grow `steps` until the fixed cost of a call no longer hides the rate."""
        while (seconds := min(self.run(self.steps, 1))) < SAMPLE_S / 16 and self.steps < _MAX_STEPS:
            self.steps *= 8
        self._record(seconds)

    def sample(self) -> None:
        self._record(min(self.run(self.steps, 1 if self.slow else 3)))

    def _record(self, seconds: float) -> None:
        if seconds > 0:
            self.rates.append(self.work * self.steps / seconds / 1e9)
            self.steps = min(_MAX_STEPS, 1 + int(SAMPLE_S * self.best * 1e9 / self.work))


def measure(
    samplers: Sequence[Sampler],
    seconds: float,
    advance: Callable[[float], object] = lambda fraction: None,
) -> dict[str, Reading]:
    """Sample for about `seconds`, and up to twice as long while some readings are unsteady."""
    for sampler in samplers:
        sampler.calibrate()
    readings: dict[str, Reading] = {}
    for attempt in range(ATTEMPTS):
        crowded = _sample_rounds(samplers, seconds / 2 if attempt else seconds, advance)
        for key in dict.fromkeys(sampler.key for sampler in samplers):
            rates = sorted(rate for t in samplers if t.key == key for rate in t.rates)
            if rates:
                repeated = len(rates) > 1 and rates[-2] >= _AGREEMENT * rates[-1]
                readings[key] = Reading(rates[-1], repeated and not crowded)
        samplers = [t for t in samplers if t.key in readings and not readings[t.key].steady]
        if not samplers:
            break
    return readings


def _sample_rounds(
    samplers: Sequence[Sampler], seconds: float, advance: Callable[[float], object]
) -> bool:
    """Sample in rounds, and return whether other programs took a good part of our cores."""
    start = perf_counter()
    owed = received = 0.0
    rounds = 0
    while rounds < _MIN_ROUNDS or perf_counter() - start < seconds:
        for sampler in _due(samplers, rounds):
            wall, cpu = perf_counter(), process_time()
            sampler.sample()
            took = perf_counter() - wall
            if sampler.cores:
                owed += took * sampler.cores
                received += process_time() - cpu
            advance(took / seconds)
        rounds += 1
    return received < _FAIR_SHARE * owed


def _due(samplers: Sequence[Sampler], round_number: int) -> list[Sampler]:
    """The samplers of one round. Slow ones sit out most rounds, and all once they are far
    behind."""
    best: dict[str, float] = {}
    for sampler in samplers:
        best[sampler.key] = max(best.get(sampler.key, 0.0), sampler.best)

    def due(sampler: Sampler) -> bool:
        full = round_number % _FULL_ROUND == 0
        leading = sampler.best >= _IN_THE_RUNNING * best[sampler.key]
        return full and (leading or round_number == 0) if sampler.slow else full or leading

    return [sampler for sampler in samplers if due(sampler)]
