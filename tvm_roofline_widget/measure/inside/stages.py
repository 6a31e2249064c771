"""Groups a kernel's statements into its stages: its blocks, or what it writes outside any."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ...tvm_glue.script_lines import Statement


class StageLines(NamedTuple):
    name: str
    statements: list[Statement]
    loops: list[int]
    """The lines that open the scopes around it that hold no other stage."""

    @property
    def first(self) -> int:
        return min(self.loops + self.lines)

    @property
    def lines(self) -> list[int]:
        return [statement.line for statement in self.statements]


def stages_of(statements: Sequence[Statement]) -> list[StageLines]:
    """The stages, in the order of the script. Their names may repeat."""
    groups: dict[Hashable, list[Statement]] = defaultdict(list)
    owners: dict[int, set[Hashable]] = defaultdict(set)
    for statement in statements:
        key = statement.block or (statement.around[1:2], statement.writes)
        groups[key].append(statement)
        for line in statement.around:
            owners[line].add(key)

    def stage(own: list[Statement]) -> StageLines:
        start = own[0]
        name = start.block[1] if start.block else start.writes or f"line {start.line}"
        alone = {line for each in own for line in each.around[1:] if len(owners[line]) == 1}
        return StageLines(name, own, sorted(alone))

    return list(map(stage, groups.values()))
