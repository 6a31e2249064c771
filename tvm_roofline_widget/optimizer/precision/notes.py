"""Says what a conversion cost, or why there is none."""

from collections.abc import Sequence

from ...core.precision import INT8, Accuracy, LayerCost, OutputCost
from ...core.words import listed, number, percent, plural, ratio, shorten
from ...models.check_samples import CheckSample

_MOST_OUTPUTS = 4


def cost_notes(found: Accuracy, samples: Sequence[CheckSample], tolerance: float) -> list[str]:
    """A line on the conversion, and then one for each output, the worst first."""
    converted = sum(line.precision == found.precision for line in found.layers)
    on = plural(len(samples), "sample")
    if samples[0].calls[0].synthetic:
        on = "synthetic inputs alone"
    elif found.precision == INT8:
        on += " that calibration did not see"
    worst = sorted(found.outputs, key=lambda cost: -(cost.error or 0))
    notes = [
        f"Converted {converted} of {plural(len(found.layers), 'layer')} to {found.precision}: "
        f"{ratio(found.speedup or 1)} than in float32. The cost, on {on}:",
        *map(_of_output, worst[:_MOST_OUTPUTS]),
    ]
    if more := worst[_MOST_OUTPUTS:]:
        notes.append(f"`accuracy()` lists {plural(len(more), 'more output')}.")
    spared = (line for line in found.layers if line.reason and line.error is not None)
    if names := [shorten(line.layer, 60) for line in sorted(spared, key=lambda x: -(x.error or 0))]:
        notes.append(f"Left in float32 to keep the error under {tolerance:g}: {listed(names)}.")
    return notes


def _of_output(cost: OutputCost) -> str:
    figures = [f"error {number(cost.error)}", f"largest difference {number(cost.max_abs)}"]
    if cost.cosine is not None:
        figures.insert(1, f"lowest cosine {cost.cosine:.5f}")
    if cost.top_agreement is not None:
        figures.append(f"same top choice in {percent(100 * cost.top_agreement)}")
    return f"  {shorten(cost.name, 40)!r}: {', '.join(figures)}."


def why_no_layer(layers: Sequence[LayerCost]) -> str:
    if not layers:
        return (
            "It has no matmul, convolution or lookup whose weights are float32 constants. If they "
            "are arguments, bind them with `relax.transform.BindParams`."
        )
    if any(line.error is not None for line in layers):
        return 'No layer keeps the error within the tolerance: see `accuracy(by="layer")`.'
    return 'None of its layers would gain, or can be calibrated: see `accuracy(by="layer")`.'
