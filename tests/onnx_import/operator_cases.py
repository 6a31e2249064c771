"""Nodes that share their inputs, which are held against ONNX Runtime as one model."""

import re
from dataclasses import dataclass, field

import numpy as np
from onnx import helper

import tvm_roofline_widget as rl

from .graphs import model_of, reference
from .verdicts import compiled, difference

_NUMPYS = {"float": "float32", "double": "float64"}


@dataclass
class Nodes:
    """`nodes` has one on each line, and a longer one goes on after a `|`.

    Results are outputs, unless their names start with _. A line with no `=` has one result.
    `ms.` stands for ONNX Runtime's domain.
    """

    inputs: str
    nodes: str
    sizes: tuple = ({},)
    """The value of each named size, in each run."""
    opset: int = 21
    weights: dict = field(default_factory=dict)
    values: dict = field(default_factory=dict)
    """For inputs that are not drawn at random: a function of their shape and of the sizes."""
    tolerance: float = 2e-5

    def lines(self):
        found = filter(None, map(str.strip, re.sub(r"\n *\|", "", self.nodes).splitlines()))
        return [n if re.match(r"[\w, ]+ = ", n) else f"y{at} = {n}" for at, n in enumerate(found)]

    def model(self, lines=None):
        lines = lines or self.lines()
        names = (name for line in lines for name in re.findall(r"\w+", line.split(" = ")[0]))
        outputs = ", ".join(name for name in names if name[0] != "_")
        text = "\n".join(lines).replace("ms.", "com.microsoft.")
        model = model_of(self.inputs, outputs, text, self.opset, **self.weights)
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        return model

    def sample(self, sizes):
        arrays = []
        for at, (kind, dims, name) in enumerate(re.findall(r"(\w+)\[(.*?)\] (\w+)", self.inputs)):
            shape = [sizes[d] if d in sizes else int(d) for d in re.findall(r"\w+", dims)]
            dtype, random = np.dtype(_NUMPYS.get(kind, kind)), np.random.default_rng([at, *shape])
            if name in self.values:
                values = np.broadcast_to(self.values[name](shape, sizes), shape)
            elif dtype.kind == "f":
                values = random.normal(size=shape)
            else:
                values = random.integers(0, 2 if kind == "bool" else 256, shape)
            arrays.append(np.asarray(values).astype(dtype, order="C"))
        return arrays

    def fault(self, lines=None, fixed=False):
        """What is wrong, with the sizes left open or fixed at those of the first run."""
        model = self.model(lines)
        samples = list(map(self.sample, self.sizes[: 1 if fixed else None]))
        expected = [reference(model, *sample) for sample in samples]
        shapes = {info.name: x.shape for info, x in zip(model.graph.input, samples[0], strict=True)}
        run = compiled(rl.import_model(model, shapes if fixed else None))
        for sample, outputs, sizes in zip(samples, expected, self.sizes, strict=False):
            for info, got, wanted in zip(model.graph.output, run(*sample), outputs, strict=True):
                if fault := difference([got], [wanted], self.tolerance, self.tolerance):
                    line = next(n for n in self.lines() if re.search(rf"\b{info.name}\b", n))
                    return f"{info.name} of {line} at {sizes}: {fault}"
        return None


def drawn(*shape, dtype="float32", scale=1):
    random = np.random.default_rng(shape)
    values = (
        scale * random.normal(size=shape) if "float" in dtype else random.integers(0, 256, shape)
    )
    return values.astype(dtype)
