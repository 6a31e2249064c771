"""Families of transformers beyond the real models' table, as tiny models. It imports torch."""

import math

import torch
import transformers
from torch.export import Dim

_TEXT = {"vocab_size": 100, "max_position_embeddings": 32, "intermediate_size": 32}
_TEXT |= {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
_TEXT |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}

TEXT = {
    "Gemma2ForCausalLM": {"num_key_value_heads": 2, "head_dim": 8, "sliding_window": 4},
    "MixtralForCausalLM": {"num_key_value_heads": 2, "num_local_experts": 4},
    "BloomForCausalLM": {},
}
VISION = {
    "SwinModel": {"image_size": 32, "embed_dim": 8, "window_size": 4}
    | {"depths": [2], "num_heads": [2]},
}


def load(name):
    """The model, its exported program, and keyword arguments of other sizes than the export's."""
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    settings = VISION.get(name) or _TEXT | TEXT[name]
    model = kind(kind.config_class(**settings)).eval()
    for weight in (each for each in model.parameters() if each.ndim > 1):
        weight.data.normal_(0, math.prod(weight.shape[1:]) ** -0.5)
    if name in VISION:
        first, *others = ({"pixel_values": torch.randn(n, 3, 32, 32)} for n in (2, 3, 1))
        shapes = {"pixel_values": {0: Dim.DYNAMIC}}
    else:
        first, *others = (_prompt(model, *size) for size in ((2, 7), (3, 11), (1, 6)))
        shapes = {n: None if n == "use_cache" else [Dim.DYNAMIC] * 2 for n in first}
    return model, torch.export.export(model, (), first, dynamic_shapes=shapes), others


def _prompt(model, batch, length):
    mask = (torch.arange(length) < length - 2 * torch.arange(batch)[:, None]).long()
    given = {"input_ids": torch.randint(3, 100, mask.shape) * mask, "attention_mask": mask}
    return given | ({"use_cache": False} if hasattr(model.config, "use_cache") else {})
