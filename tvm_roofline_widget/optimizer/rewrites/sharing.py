"""Stores a tied weight once, where an importer stores it again for each transpose."""

from collections import defaultdict
from typing import Any

from tvm import relax

from .calls import (
    dtype_of,
    key_of,
    operator_of,
    replace_calls,
    static_shape,
    users_in,
    value_of,
    with_operands,
)
from .weights import weights_of


def share_weights(mod: Any) -> Any:
    """Store once the weights that are equal, or each other's transpose."""
    users = users_in(mod)

    def only_multiplied(weight: Any) -> bool:
        return all(operator_of(value) == "matmul" for _, value in users[key_of(weight)])

    alike = defaultdict(list)
    # A matmul reads a transpose at no cost, so the form that other operators read is kept.
    for weight in sorted(weights_of(mod).values(), key=only_multiplied):
        alike[dtype_of(weight), tuple(sorted(static_shape(weight.ty) or ()))].append(weight)
    originals: dict[int, tuple[Any, bool]] = {}
    for weights in alike.values():
        originals |= _originals(weights) if len(weights) > 1 else {}

    def shared(call: Any, builder: Any) -> Any:
        def original(expr: Any) -> Any:
            weight, transposed = originals.get(key_of(expr), (expr, False))
            return builder.emit(relax.op.permute_dims(weight)) if transposed else weight

        return with_operands(call, original)

    readers = {key_of(value) for key in originals for _, value in users[key]}
    return replace_calls(mod, "ShareWeights", shared, only=readers)


def _originals(weights: list[Any]) -> dict[int, tuple[Any, bool]]:
    """Map the key of each weight that repeats an earlier one to that, and if it is transposed."""
    found = {}
    earlier: dict[bytes, list[Any]] = defaultdict(list)
    for weight in weights:
        bits = _bits_of(weight)
        if (bits == bits.flat[0]).all():
            continue  # Placeholders are equal by chance, and will part once they are trained.
        rivals = earlier[bits.flat[0].tobytes() + bits.sum(dtype="uint64").tobytes()]
        forms = [(bits, False), (bits.T, True)][: 1 + (bits.ndim == 2)]
        matches = (
            (rival, transposed)
            for rival in rivals
            for form, transposed in forms
            if list(form.shape) == static_shape(rival.ty) and (form == _bits_of(rival)).all()
        )
        if match := next(matches, None):
            found[key_of(weight)] = match
        else:
            rivals.append(weight)
    return found


def _bits_of(weight: Any) -> Any:
    values = value_of(weight)
    return values.view(f"u{values.itemsize}")
