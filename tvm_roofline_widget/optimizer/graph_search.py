"""Chooses the graph's rewrites: all of them, less each that fails or changes the outputs."""

import bisect
from collections.abc import Callable, Collection
from typing import Generic, TypeVar

import tvm_ffi

from ..core.errors import RooflineError
from ..core.progress import waiting
from ..core.steps import OptimizationStep
from ..models.workload import Subject
from .recipe import Recipe, rewrite_module
from .rewrites.fusion import kernels_for_operators
from .rewrites.registry import REWRITES, Rewrite

_Passed = TypeVar("_Passed")


class GraphSearch(Generic[_Passed]):
    """`check` compiles and runs a recipe, and raises if it is wrong."""

    def __init__(
        self, subject: Subject, check: Callable[[Recipe], _Passed], *, legalize: bool
    ) -> None:
        self._subject, self._check, self._legalize = subject, check, legalize
        self._faults: dict[tuple[Rewrite, ...], str | None] = {}
        self.steps: dict[str, OptimizationStep] = {}

    def choose(self, skipped: Collection[str]) -> tuple[Recipe, _Passed] | None:
        """None if the subject stays as it is."""
        names = [name for name in REWRITES if name not in skipped]
        while True:
            try:
                recipe = self._recipe(names)
                found = (recipe, self._check(recipe)) if recipe.rewrites else None
            except RooflineError as error:
                if not names:
                    return None
                names.remove(self._culprit(names, str(error)))
                continue
            for name in names:
                if REWRITES[name] in recipe.rewrites:
                    self.steps[name] = OptimizationStep(name, "rewrite", "kept", _title(name))
                else:
                    why = "The model has nothing for it to change."
                    self.steps[name] = OptimizationStep(name, "rewrite", "skipped", why)
            return found

    def _culprit(self, names: list[str], fault_of_all: str) -> str:
        """The first rewrite after which the model is wrong, found by halving."""
        at = bisect.bisect(
            range(len(names) - 1), False, key=lambda n: bool(self._fault(names[: n + 1]))
        )
        fault = fault_of_all if at == len(names) - 1 else self._fault(names[: at + 1])
        self.steps[names[at]] = OptimizationStep(names[at], "rewrite", "dropped", str(fault))
        return names[at]

    def _fault(self, names: list[str]) -> str | None:
        try:
            recipe = self._recipe(names)
        except RooflineError as error:
            return str(error)
        if recipe.rewrites not in self._faults:
            self._faults[recipe.rewrites] = None
            try:
                self._check(recipe)
            except RooflineError as error:
                self._faults[recipe.rewrites] = str(error)
        return self._faults[recipe.rewrites]

    def _recipe(self, names: list[str]) -> Recipe:
        """Of those rewrites that change something."""
        module, used = self._subject.module, list[Rewrite]()
        rewrites = [REWRITES[name] for name in names] + [kernels_for_operators] * self._legalize
        with waiting("Rewriting the graph"):
            for rewrite in rewrites:
                changed = rewrite_module(rewrite, module)
                if not tvm_ffi.structural_equal(changed, module):
                    module = changed
                    used.append(rewrite)
        return Recipe(self._subject, tuple(used), module)


def _title(name: str) -> str:
    return (REWRITES[name].__doc__ or "").strip().partition("\n")[0]
