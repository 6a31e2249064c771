"""What stands for the program counter in a static walk: a number for each call site."""

from typing import Any, NamedTuple

from ...core.layers import CallSite, CallSites
from ...models.layers.sites import site_bindings


class Location(NamedTuple):
    pc: int
    site: CallSite | None


NOWHERE = Location(-1, None)


class Locations:
    def __init__(self, sites: CallSites) -> None:
        self._waiting = dict(sites)
        self._locations: dict[Any, Location] = {}

    def learn(self, name: str, function: Any) -> None:
        if (sites := self._waiting.pop(name, None)) is not None:
            variables = site_bindings(function)
            for site in sites:
                self._locations[variables[site.callee].popleft()] = Location(
                    len(self._locations), site
                )

    def of(self, var: Any) -> Location:
        """Of the call that is bound to a variable."""
        return self._locations.get(var, NOWHERE)
