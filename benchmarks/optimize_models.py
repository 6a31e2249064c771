"""The ONNX models of benchmarks/optimize.py, each with its inputs."""

from __future__ import annotations

import functools
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import platformdirs
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper

GRAPHS = Path(onnx.__file__).parent / "backend/test/data/light"
EXPORTS = platformdirs.user_cache_path("tvm-roofline-benchmarks")
Model = tuple[Any, dict[str, Any]]


class Graph:
    """An ONNX graph in the making, with random weights."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self._nodes: list[Any] = []
        self._weights: list[Any] = []

    def given(self, value: Any, dtype: str = "float32") -> str:
        name = f"w{len(self._weights)}"
        self._weights.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weight(self, *shape: int, scale: float = 0.02) -> str:
        return self.given(scale * self.random.standard_normal(shape, "float32"))

    def op(self, kind: str, *inputs: str, outputs: int = 1, **attributes: Any) -> Any:
        names = [f"v{len(self._nodes)}_{n}" for n in range(outputs)]
        name = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, names, name, **attributes))
        return names if outputs > 1 else names[0]

    def conv(
        self, x: str, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
    ) -> str:
        shape = outputs, inputs // groups, size, size
        weight = self.weight(*shape, scale=(1.5 / math.prod(shape[1:])) ** 0.5)
        window = {"pads": [size // 2] * 4, "strides": [stride] * 2, "group": groups}
        return self.op("Conv", x, weight, self.weight(outputs), **window)

    def model(self, feed: dict[str, Any], output: str) -> Model:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ]
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        graph = helper.make_graph(self._nodes, "model", inputs, [result], self._weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return onnx.shape_inference.infer_shapes(model), feed


def cached(folder: Path, line: str, write: Callable[[Path], object]) -> Path:
    """The line's ONNX file. Its folder gets its name only once the file is whole."""
    own = folder / line.replace(" ", "-")
    if not own.exists():
        folder.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=folder))
        write(draft / "model.onnx")
        draft.rename(own)
    return own / "model.onnx"


def exported(name: str, *shape: int) -> Model:
    """A model of transformers with its real weights, as torch exports it for opset 18."""

    def write(path: Path) -> None:
        from tests.real_models import zoo  # It needs torch, which later runs can do without.

        zoo.load(name, real=True).export("onnx18", path)

    model = onnx.load(cached(EXPORTS, f"{name} onnx18", write))
    x = np.random.default_rng(0).standard_normal(shape, "float32")
    return _fixed(model, {model.graph.input[0].name: x})


def _fixed(model: Any, feed: dict[str, Any]) -> Model:
    """Tell the runtimes the inputs' sizes."""
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, feed[value.name].shape, strict=True):
            dim.dim_value = size
    return model, feed


def image_network(name: str) -> Model:
    """A graph that ships with ONNX, with random weights in place of its constant ones."""
    model, random = onnx.load(GRAPHS / f"light_{name}.onnx"), np.random.default_rng(0)
    graph = model.graph
    given = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            shape = tuple(given.pop(node.input[0]))
            if len(shape) == 1:
                values = random.uniform(0.25, 0.5, shape)
            else:
                values = random.normal(0, math.prod(shape[1:]) ** -0.5, shape)
            given[node.output[0]] = values.astype("float32")
    known = {tensor.name for tensor in graph.initializer}
    (image,) = (value for value in graph.input if value.name not in known)
    weights = [numpy_helper.from_array(array, name) for name, array in given.items()]
    graph = helper.make_graph(nodes, name, [image], graph.output, weights)
    model = helper.make_model(graph, opset_imports=model.opset_import, ir_version=8)
    return model, {image.name: random.normal(size=(1, 3, 224, 224)).astype("float32")}


def minilm_file() -> str:
    """all-MiniLM-L6-v2, by Sentence Transformers, in Xenova's ONNX export."""
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def tokens(batch: int, length: int) -> dict[str, Any]:
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    ones = np.ones_like(ids)
    return {"input_ids": ids, "attention_mask": ones, "token_type_ids": 0 * ones}


def minilm() -> Model:
    return _fixed(onnx.load(minilm_file()), tokens(1, 128))


def mobilenet_v2() -> Model:
    """Its batch norms are folded, as an exporter leaves them."""
    g = Graph()

    def relu6(x: str) -> str:
        return g.op("Clip", x, g.given(0), g.given(6))

    x, width = relu6(g.conv("image", 3, 32, 3, 2)), 32
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for outputs, blocks, first_stride in stages:
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = width if outputs == 16 else 6 * width
            y = x if wide == width else relu6(g.conv(x, width, wide, 1))
            y = g.conv(relu6(g.conv(y, wide, wide, 3, stride, groups=wide)), wide, outputs, 1)
            x, width = g.op("Add", x, y) if width == outputs else y, outputs
    x = g.op("Flatten", g.op("GlobalAveragePool", relu6(g.conv(x, width, 1280, 1))))
    logits = g.op("Gemm", x, g.weight(1000, 1280), g.weight(1000), transB=1)
    return g.model({"image": g.random.standard_normal((1, 3, 224, 224), "float32")}, logits)


def unet() -> Model:
    """Four levels from 32 channels up, with transposed convolutions on the way back."""
    g = Graph()

    def twice(x: str, inputs: int, outputs: int) -> str:
        x = g.op("Relu", g.conv(x, inputs, outputs, 3))
        return g.op("Relu", g.conv(x, outputs, outputs, 3))

    x, skips, widths = twice("image", 3, 32), [], (32, 64, 128, 256)
    for width in widths:
        skips.append(x)
        x = twice(g.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), width, 2 * width)
    for width in reversed(widths):
        weight = g.weight(2 * width, width, 2, 2, scale=(2 * width) ** -0.5)
        up = g.op("ConvTranspose", x, weight, g.weight(width), strides=[2, 2])
        x = twice(g.op("Concat", skips.pop(), up, axis=1), 2 * width, width)
    image = g.random.standard_normal((1, 3, 128, 128), "float32")
    return g.model({"image": image}, g.conv(x, 32, 2, 1))


def gpt2(layers: int = 2, tokens: int = 32) -> Model:
    """GPT-2's sizes, in the operators that PyTorch exports for it, with random weights."""
    width, heads, words = 768, 12, 50257
    g = Graph()
    given, weight, op = g.given, g.weight, g.op

    def reshape(x: str, *shape: int) -> str:
        return op("Reshape", x, given(shape, "int64"))

    def linear(x: str, inputs: int, outputs: int) -> str:
        y = op("Gemm", reshape(x, tokens, inputs), weight(inputs, outputs), weight(outputs))
        return reshape(y, 1, tokens, outputs)

    def norm(x: str) -> str:
        return op("LayerNormalization", x, given(np.ones(width)), weight(width), axis=-1)

    def attention(x: str) -> str:
        sizes = given([width] * 3, "int64")
        parts = op("Split", linear(x, width, 3 * width), sizes, outputs=3, axis=2)
        q, k, v = (
            op("Transpose", reshape(part, 1, tokens, heads, width // heads), perm=order)
            for part, order in zip(parts, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
        )
        scores = op("Div", op("MatMul", q, k), given(math.sqrt(width // heads)))
        causal = given(np.tri(tokens)[None, None], "bool")
        shares = op("Softmax", op("Where", causal, scores, given(-3e38)), axis=-1)
        mixed = op("Transpose", op("MatMul", shares, v), perm=[0, 2, 1, 3])
        return linear(reshape(mixed, 1, tokens, width), width, width)

    def gelu(x: str) -> str:
        cubic = op("Add", x, op("Mul", op("Pow", x, given(3)), given(0.044715)))
        gate = op("Add", op("Tanh", op("Mul", cubic, given(math.sqrt(2 / math.pi)))), given(1))
        return op("Mul", op("Mul", x, given(0.5)), gate)

    table = weight(words, width)
    x = op("Add", op("Gather", table, "ids"), weight(1, tokens, width))
    for _ in range(layers):
        x = op("Add", x, attention(norm(x)))
        x = op("Add", x, linear(gelu(linear(norm(x), width, 4 * width)), 4 * width, width))
    logits = op("MatMul", norm(x), op("Transpose", table, perm=[1, 0]))
    return g.model({"ids": g.random.integers(0, words, (1, tokens))}, logits)


NETWORKS: dict[str, Callable[[], Model]] = {
    "squeezenet": functools.partial(image_network, "squeezenet"),
    "resnet50": functools.partial(image_network, "resnet50"),
    "inception_v2": functools.partial(image_network, "inception_v2"),
    "minilm": minilm,
    "gpt2": gpt2,
    "mobilenet_v2": mobilenet_v2,
    "unet": unet,
    "dinov2": functools.partial(exported, "dinov2", 1, 3, 224, 224),
    "whisper": functools.partial(exported, "whisper-encoder", 1, 80, 3000),
}


def bert_base() -> Model:
    """As torch exports it for opset 18, with random weights."""

    def write(path: Path) -> None:
        import torch
        import transformers

        torch.manual_seed(0)
        model = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False).eval()
        torch.onnx.export(model, (torch.from_numpy(ids),), path, opset_version=18)

    ids = tokens(1, 128)["input_ids"]
    model = onnx.load(cached(EXPORTS, "bert-base onnx18", write))
    return model, {model.graph.input[0].name: ids}


def other_network(name: str) -> Model:
    return bert_base() if name == "bert" else image_network(name)
