"""Repeats the user's runs within a budget, and times a model's calls inside those repeats."""

from collections.abc import Callable
from time import perf_counter

from ..base.progress import progress
from ..capture.run import Entry, History, Run
from ..capture.vm_watch import LogReader, RunTotals
from ..tvm_glue.runtime_modules import raw_function, set_instrument
from ..tvm_glue.watched_vm import empty_reading_ns, instrumented, new_log
from .isolated import repeat_kernel
from .measurements import Repeats
from .safety import why_not_repeatable

_ENOUGH_REPEATS = 1000


def repeat_entries(
    run: Run, budget: float, on_heartbeat: Callable[[], object]
) -> dict[Entry, Repeats]:
    """Repeat what is safe to repeat, quickest first, and note why the rest was not."""
    if not budget:
        return {}
    waiting = [entry for entry in run.entries.values() if _repeatable(run, entry)]
    waiting.sort(key=lambda entry: entry.shortest_s, reverse=True)
    done: dict[Entry, Repeats] = {}
    left = budget
    with progress("Repeating", budget) as advance:
        last_heartbeat = perf_counter()

        def heartbeat() -> None:
            nonlocal last_heartbeat
            now = perf_counter()
            advance(now - last_heartbeat)
            last_heartbeat = now
            on_heartbeat()

        while waiting:
            entry = waiting.pop()
            if entry.shortest_s > left:
                run.note(
                    f"{entry.name!r} was not repeated, because a run of {entry.shortest_s:.2g} s "
                    f"does not fit the budget of {budget:g} s. Its times are those observed; for "
                    "repeats, raise the budget."
                )
                continue
            # An equal share, less what the slower entries need to be repeated at all.
            needed = sum(other.shortest_s for other in waiting if other.shortest_s < budget)
            share = min(left / (len(waiting) + 1), left - needed)
            start = perf_counter()
            if entry.kernel:
                done[entry] = repeat_kernel(entry, share, heartbeat)
            else:
                done[entry] = repeat_model(run, entry, share, heartbeat)
            left -= perf_counter() - start
    return done


def _repeatable(run: Run, entry: Entry) -> bool:
    if entry.arguments is None or not entry.calls:
        return False
    if not entry.kernel and not all(tally.on_cpu for tally in entry.calls):
        return False  # The hook would time their launch.
    if unsafe_reason := why_not_repeatable(entry):
        run.note(
            f"{entry.name!r} was not repeated, because {unsafe_reason}. "
            "Its times are those observed, and a first run is cold: call it a few times."
        )
    return unsafe_reason is None


def repeat_model(
    run: Run, entry: Entry, seconds: float, heartbeat: Callable[[], object]
) -> Repeats:
    """Alternate runs with the hook and with none, at least once, until `seconds` are used.

    The user's instrument sees none of them.
    """
    assert entry.arguments is not None
    module, arguments = entry.module, entry.arguments
    function = raw_function(module, entry.name)
    reader = LogReader(run, entry.builds, entry.owner)
    totals = RunTotals()
    log = new_log(lambda segment: reader.read(segment, totals))
    log.on_tick = heartbeat
    empty_ns = empty_reading_ns(log.native)
    repeats = Repeats()
    deadline = perf_counter() + seconds

    def timed_run() -> float:
        start = perf_counter()
        _result = function(*arguments)  # held, so that freeing it is not timed
        return perf_counter() - start

    with instrumented(module, log.hook):
        for _ in range(_ENOUGH_REPEATS):
            repeats.history = History()
            totals = RunTotals(history=repeats.history)
            set_instrument(module, log.hook)
            last_s = timed_run()
            log.finish_run()
            repeats.calls = totals.calls
            for tally in totals.calls:
                repeats.samples_us.setdefault(tally, []).append(totals.mean_us(tally, empty_ns))
            heartbeat()
            if perf_counter() + last_s > deadline:
                break
            set_instrument(module, None)
            last_s = timed_run()
            repeats.wall_us.append(last_s * 1e6)
            if perf_counter() + last_s > deadline:
                break
    return repeats
