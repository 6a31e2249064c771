"""Where schedules come from: our rules, dlight and MetaSchedule. Each becomes lines of Python."""

import ast
import functools
import importlib
import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tvm
from tvm.s_tir import Schedule, dlight, meta_schedule

from ..core.errors import tvm_errors
from ..core.work import Argument
from ..measure.machine.device import Device
from ..tvm_glue.relax_patches import quick_tvmscript
from .rewrites.packing import Packing
from .rules.candidates import candidates
from .rules.cpu import Cpu

META_SCHEDULE = "MetaSchedule"
_NARROW = "sch = tvm.s_tir.Schedule(tvm.tirx.transform.ForceNarrowIndexToInt32()(sch.mod))"
_DLIGHT_RULES = ("Matmul", "GEMV", "Reduction", "GeneralReduction", "Transpose", "Fallback")


@dataclass(frozen=True, eq=False)
class Proposal:
    """A way to schedule a kernel, which has yet to be checked and timed."""

    origin: str
    """The rule or the tool that made it."""
    start: Any
    """The PrimFunc that it applies to."""
    steps: tuple[str, ...]
    """Statements that act on `sch`, or put another Schedule in its place."""
    packings: tuple[Packing, ...] = ()

    @classmethod
    def of(
        cls, origin: str, start: Any, schedule: Any, packings: tuple[Packing, ...] = ()
    ) -> "Proposal":
        trace = schedule.trace.simplified(remove_postproc=False)
        steps = map(_statement, trace.insts, trace.as_python())
        return cls(origin, start, tuple(filter(None, steps)), packings)

    @property
    def tensorizes(self) -> bool:
        return any("tensorize(" in step for step in self.steps)

    @property
    def imports(self) -> list[str]:
        """What the steps need beside `tvm`."""
        needs = {
            "from tvm.script import tirx as T": any("T." in step for step in self.steps),
            "import tvm.s_tir.tensor_intrin": self.tensorizes,
        }
        return [line for line, needed in needs.items() if needed]

    @functools.cached_property
    def schedule(self) -> Any:
        """Made by running the steps, so that what is checked is the code that users get."""
        with tvm_errors("Its steps cannot be replayed"), quick_tvmscript():
            names = {"tvm": tvm, "sch": Schedule(self.start)}
            exec("\n".join([*self.imports, *self.steps]), names)
        return names["sch"]


def _statement(instruction: Any, printed: str) -> str | None:
    if instruction.kind.name == "EnterPostproc":
        return None
    if instruction.kind.name == "GetSBlock":  # TVM does not escape the name, which is the user's.
        return f"{printed.partition(' ')[0]} = sch.get_sblock({str(instruction.attrs[0])!r})"
    if "index_map=lambda" not in printed:
        return str(printed)
    # TVM prints a constant index as a plain number, which it does not take back.
    operands = (*instruction.inputs, *instruction.attrs)
    index_map = next(value for value in operands if isinstance(value, tvm.tirx.IndexMap))
    statement = ast.parse(str(printed))
    for node in ast.walk(statement):
        if isinstance(node, ast.Lambda) and isinstance(shown := node.body, ast.Tuple):
            shown.elts = [
                ast.Name(f"T.{index.ty.dtype}({int(index)})")
                if type(text) is ast.Constant
                else text
                for text, index in zip(shown.elts, index_map.final_indices, strict=True)
            ]
    return ast.unparse(statement)


def rule_proposals(
    starts: Sequence[Any],
    arguments: Sequence[Argument],
    device: Device,
    constants: Collection[int] = (),
) -> Iterator[Proposal]:
    """For each form of one kernel, likeliest first: ours on a CPU, and dlight's on a GPU."""
    for start in starts:
        if device.is_gpu:
            yield from dlight_proposals(start, device.target)
            continue
        for found in candidates(start, arguments, Cpu.of(device.target, device.threads), constants):
            proposal = Proposal.of(found.suggestion.rule, start, found.schedule, found.packings)
            yield (
                replace(proposal, steps=(_NARROW, *proposal.steps)) if found.narrowed else proposal
            )


def dlight_proposals(start: Any, target: Any) -> Iterator[Proposal]:
    """From every rule that fits, where `tvm.compile` stops at the first."""
    for name in _DLIGHT_RULES:
        try:
            with target, quick_tvmscript():
                schedule = getattr(dlight.gpu, name)().apply(start, target, False)
        except Exception:
            continue  # Some rules assert what they should have asked.
        if schedule is not None:
            yield Proposal.of(f"dlight's {name}", start, schedule)


def meta_schedule_proposals(start: Any, device: Device, most: int) -> Iterator[Proposal]:
    """Samples of MetaSchedule's search space. We build and run them, so it starts no process."""
    target = device.target
    if not device.is_gpu:
        target = tvm.target.Target({**target.export(), "num-cores": device.threads or 1})
    with quick_tvmscript():  # TuneContext imports these, which would take half a minute.
        importlib.import_module("tvm.s_tir.tensor_intrin")
    context = meta_schedule.TuneContext(
        tvm.IRModule({"main": start}),
        target=target,
        space_generator="post-order-apply",
        search_strategy="replay-trace",
        rand_state=1,
        num_threads=1,
        logger=logging.Logger(META_SCHEDULE, logging.ERROR),
    )
    context.pre_tuning(max_trials=most, num_trials_per_iter=1)
    while (batch := context.generate_measure_candidates()) is not None:
        for candidate in batch:
            yield Proposal.of(META_SCHEDULE, start, candidate.sch)
        context.notify_runner_results(batch, [])
