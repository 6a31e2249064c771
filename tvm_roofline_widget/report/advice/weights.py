"""Rules about what the graph does with its weights. They hold on any device, and in an estimate."""

from collections.abc import Sequence

from ...core.findings import Finding
from ...core.rows import Row
from ...core.words import byte_size


def only_weights(finding: Finding, row: Row, consumers: Sequence[Row]) -> str | None:
    calls = finding.weights.only_calls
    if not calls:
        return None
    cure = "`optimize(mod)` folds that work away if the weights are bound"
    if _operators([row]) == {"permute_dims"} and "matmul" in _operators(consumers):
        cure += ", and fuses the transpose into its matmul if they are not"
    if calls < row.calls:
        return f"{calls:,} of its {row.calls:,} calls read only weights: {cure}."
    moves = f" moves {byte_size(row.bytes)} and" if row.bytes else ""
    return (
        f"It reads only weights, so a call{moves} gives the same result in every run: remove it "
        f"rather than schedule it. {cure}."
    )


def widened(finding: Finding) -> str | None:
    size = finding.weights.widened_bytes
    if not size:
        return None
    return (
        f"Its 8-bit weights are widened to int32, from {byte_size(size // 4)} to "
        f"{byte_size(size)}, as TVM's ONNX importer does for MatMulInteger: `optimize(mod)` "
        "narrows them again."
    )


def _operators(rows: Sequence[Row]) -> set[str | None]:
    return {part.operator for row in rows for part in row.parts}
