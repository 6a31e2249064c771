"""What a schedule rule would do to a kernel, for the advice to say."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Suggestion:
    """The main step of one candidate schedule."""

    rule: str
    """The name of its file in `schedules/rules/`."""
    step: str
    """An imperative clause, with no full stop."""
