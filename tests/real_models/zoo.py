"""Models from transformers, tiny or with their real weights, and the ways a user exports them."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import torch
import transformers
import tvm
from torch.export import Dim
from torch.utils._pytree import tree_leaves
from transformers.exporters.exporter_dynamo import register_cache_pytrees_for_model
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

from tvm_roofline_widget.models.torch.model import TorchModel

ROUTES = ("torch", "onnx18", "onnx23")
CACHE_LENGTH = 16

_LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_TEXT = {"vocab_size": 100, "max_position_embeddings": 24, **_LAYERS}
_ENDS = {"bos_token_id": 1, "eos_token_id": 2}

# The class, the name on the hub, and the tiny configuration.
_FAMILIES = {
    "minilm": (
        "BertModel",
        "sentence-transformers/all-MiniLM-L6-v2",
        {**_TEXT, "intermediate_size": 64},
    ),
    "distilbert": (
        "DistilBertModel",
        "distilbert/distilbert-base-uncased",
        {**_TEXT, "hidden_dim": 64},
    ),
    "distilgpt2": ("GPT2LMHeadModel", "distilbert/distilgpt2", {**_TEXT, **_ENDS}),
    "smollm2": (
        "LlamaForCausalLM",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        {**_TEXT, "intermediate_size": 64, "num_key_value_heads": 2, "tie_word_embeddings": True},
    ),
    "t5": (
        "T5Model",
        "google-t5/t5-small",
        {"vocab_size": 100, "d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4},
    ),
    "whisper": (
        "WhisperModel",
        "openai/whisper-tiny",
        {"vocab_size": 100, "d_model": 32, "num_mel_bins": 8, "pad_token_id": 0, **_ENDS}
        | {"decoder_start_token_id": 1, "max_source_positions": 12, "max_target_positions": 24}
        | {"encoder_layers": 2, "encoder_attention_heads": 4, "encoder_ffn_dim": 64}
        | {"decoder_layers": 2, "decoder_attention_heads": 4, "decoder_ffn_dim": 64},
    ),
    # Like the real one, it is given smaller images than its positions are made for.
    "dinov2": (
        "Dinov2Model",
        "facebook/dinov2-small",
        {**_LAYERS, "image_size": 56, "patch_size": 8},
    ),
    "resnet": (
        "ResNetForImageClassification",
        "microsoft/resnet-50",
        {"embedding_size": 8, "hidden_sizes": (16, 32), "depths": (1, 2), "num_labels": 10},
    ),
    "wav2vec2": (
        "Wav2Vec2ForCTC",
        "facebook/wav2vec2-base-960h",
        {**_LAYERS, "intermediate_size": 64, "conv_dim": (16, 16, 16)}
        | {"conv_stride": (5, 2, 2), "conv_kernel": (10, 3, 2)}
        | {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2},
    ),
}


@dataclasses.dataclass
class Case:
    """A module with two sets of keyword arguments. The first is the exporters' example."""

    module: torch.nn.Module
    arguments: tuple[dict[str, Any], dict[str, Any]]
    dynamic_shapes: dict[str, Any] | None

    def tensors(self, which=0):
        """Those among the arguments, in the order of an exported model's inputs."""
        return _tensors(self.arguments[which])

    def inputs(self, which=0):
        return _arrays(self.arguments[which])

    def outputs(self, which=0):
        """What eager torch returns, flattened."""
        with torch.no_grad():
            return _arrays(self.module(**copy.deepcopy(self.arguments[which])))

    def export(self, route, path=None):
        """An `ExportedProgram`, or the path of the ONNX file that is written to `path`."""
        module, example = copy.deepcopy((self.module, self.arguments[0]))
        shapes = self.dynamic_shapes and {name: self.dynamic_shapes.get(name) for name in example}
        if route == "torch":
            return torch.export.export(module, (), example, dynamic_shapes=shapes)
        torch.onnx.export(
            # With gradients, the exporter fails on T5's attention.
            module.requires_grad_(False),
            (),
            path,
            kwargs=example,
            dynamic_shapes=shapes,
            opset_version=_opset(route),
            verbose=False,
        )
        return path


def _arrays(tree):
    def array(tensor):
        if tensor.dtype == torch.bfloat16:
            return tensor.float().numpy().astype(ml_dtypes.bfloat16)
        return tensor.numpy().copy()

    return list(map(array, _tensors(tree)))


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _model(family, real):
    kind, hub_name, tiny = _FAMILIES[family]
    kind = getattr(transformers, kind)
    if real:
        return kind.from_pretrained(hub_name, dtype=torch.float32).eval()
    model = kind(kind.config_class(**tiny)).eval()
    # transformers starts with weights so small that attention is uniform, and with no biases.
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(0, math.prod(tensor.shape[1:]) ** -0.5)
        elif name.endswith(("bias", "running_mean")):
            tensor.normal_(0, 0.2)
        elif tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    return model


def _tokens(model, batch, length):
    return torch.randint(3, min(model.config.vocab_size, 20000), (batch, length))


def _padded(model, batch, length):
    """Each row is two tokens shorter than the one before."""
    mask = (torch.arange(length) < length - 2 * torch.arange(batch)[:, None]).long()
    return {"input_ids": _tokens(model, batch, length) * mask, "attention_mask": mask}


def _text_axes(model):
    config = model.config
    limit = getattr(config, "max_position_embeddings", getattr(config, "max_target_positions", 512))
    return {0: Dim("batch"), 1: Dim("length", max=limit)}


def _text(model, **options):
    axes = _text_axes(model)
    arguments = tuple(_padded(model, *size) | options for size in ((2, 7), (3, 11)))
    return Case(model, arguments, {"input_ids": axes, "attention_mask": axes})


def _step(model, cache, batch, past):
    """The arguments for the next token, once `cache` has been filled by a prompt."""
    with torch.no_grad():
        model(input_ids=_tokens(model, batch, past), cache=cache, use_cache=True)
    return {"input_ids": _tokens(model, batch, 1), "cache": cache, "use_cache": True}


def _past(model):
    """A decode step whose past grows."""
    arguments = tuple(
        _step(model, transformers.DynamicCache(config=model.config), batch, past)
        | {"attention_mask": torch.ones(batch, past + 1, dtype=torch.long)}
        for batch, past in ((2, 6), (3, 9))
    )
    batch, past = Dim("batch"), Dim("past", max=model.config.max_position_embeddings - 1)
    total = past + 1
    if hasattr(model.config, "num_key_value_heads"):
        # torch cannot prove what a named size would promise about the strides of grouped heads.
        batch = past = total = Dim.DYNAMIC
    shapes = {
        "input_ids": {0: batch},
        "cache": [{0: batch, 2: past}] * len(tree_leaves(arguments[0]["cache"])),
        "attention_mask": {0: batch, 1: total},
    }
    return Case(model, arguments, shapes)


def _static(model):
    """A decode step that writes into a static cache among its arguments."""
    caches = [transformers.StaticCache(model.config, CACHE_LENGTH) for _ in range(2)]
    return Case(model, (_step(model, caches[0], 1, 6), _step(model, caches[1], 1, 9)), None)


def _buffers(model):
    """A decode step in transformers' own wrapper, which holds a static cache as its buffers."""
    model.generation_config.update(use_cache=True, cache_implementation="static")
    module = TorchExportableModuleWithStaticCache(model, 1, CACHE_LENGTH).eval()
    tokens = _tokens(model, 1, 10)
    with torch.no_grad():
        module(input_ids=tokens[:, :9], cache_position=torch.arange(9))
    # The second repeats a token of the prompt, so neither call changes what the other gives.
    arguments = tuple(
        {"input_ids": tokens[:, at : at + 1].clone(), "cache_position": torch.tensor([at])}
        for at in (9, 5)
    )
    return _Stateful(module, arguments, None)


class _Stateful(Case):
    def outputs(self, which=0):
        return Case(copy.deepcopy(self.module), self.arguments, None).outputs(which)

    def export(self, route, path=None):
        """As transformers does it: only a strict export sees that the cache is the buffers."""
        with torch.no_grad():
            module, example = copy.deepcopy((self.module, self.arguments[0]))
            program = torch.export.export(module, (), example, strict=True)
            if route == "torch":
                return program
            torch.onnx.export(program, (), path, opset_version=_opset(route), verbose=False)
        return path


def _opset(route):
    return int(route.removeprefix("onnx"))


def _decoder(model):
    width, axes = model.config.d_model, _text_axes(model)
    arguments = tuple(
        {
            "input_ids": _tokens(model, batch, length),
            "encoder_hidden_states": torch.randn(batch, source, width),
            "use_cache": False,
        }
        for batch, length, source in ((2, 5, 12), (3, 8, 9))
    )
    shapes = {"input_ids": axes, "encoder_hidden_states": {0: axes[0], 1: Dim("source")}}
    return Case(model.get_decoder(), arguments, shapes)


def _signal(module, name, shapes, axes):
    arguments = tuple({name: torch.randn(shape).to(module.dtype)} for shape in shapes)
    return Case(module, arguments, {name: {0: Dim("batch"), **axes}})


def _spectrogram(model):
    shape = (model.config.num_mel_bins, 2 * model.config.max_source_positions)
    return _signal(model.get_encoder(), "input_features", [(2, *shape), (1, *shape)], {})


def _images(model):
    side = 224 if model.name_or_path else 32
    return _signal(model, "pixel_values", [(2, 3, side, side), (1, 3, side, side)], {})


def _sound(model):
    frame = math.prod(model.config.conv_stride)
    return _signal(model, "input_values", [(2, 10 * frame), (1, 17 * frame + 3)], {1: Dim.DYNAMIC})


def _in_bfloat16(make):
    return lambda model: make(model.to(torch.bfloat16))


_DECODING = {
    "prompt": functools.partial(_text, use_cache=False),
    "past": _past,
    "static": _static,
    "buffers": _buffers,
}
_SIGNALS = {"dinov2": _images, "resnet": _images, "wav2vec2": _sound}

CASES: dict[str, Callable[[Any], Case]] = {
    "minilm": _text,
    "distilbert": _text,
    **{f"{f}-{use}": make for f in ("distilgpt2", "smollm2") for use, make in _DECODING.items()},
    "t5-encoder": lambda model: _text(model.get_encoder()),
    "t5-decoder": _decoder,
    "whisper-encoder": _spectrogram,
    "whisper-decoder": _decoder,
    **_SIGNALS,
    **{f"{family}-bfloat16": _in_bfloat16(make) for family, make in _SIGNALS.items()},
}


def load(name, real=False):
    """One of `CASES`. With `real`, its weights are downloaded."""
    torch.manual_seed(0)
    model = _model(name.partition("-")[0], real)
    register_cache_pytrees_for_model(model)
    return CASES[name](model)


def state_of(source):
    """The buffers that a torch program changes, which its import takes after the inputs."""
    is_torch = isinstance(source, torch.export.ExportedProgram)
    return list(TorchModel(source).state().values()) if is_torch else []


def run(main, inputs):
    """The outputs of a VM's function, as arrays."""
    result = main(*map(tvm.runtime.tensor, inputs))
    return [each.numpy() for each in ([result] if hasattr(result, "numpy") else result)]


def largest_error(got, expected):
    """The largest difference in any output, as a share of that output's largest value."""
    assert [x.shape for x in got] == [x.shape for x in expected]
    pairs = [(a.astype("float64"), b.astype("float64")) for a, b in zip(got, expected, strict=True)]
    return float(np.max([np.abs(a - b).max() / (np.abs(b).max() or 1) for a, b in pairs]))
