"""Families of transformers beyond the real models' table, as tiny models. It imports torch."""

import math

import torch
import transformers
from torch.export import Dim

_TEXT = {"vocab_size": 100, "max_position_embeddings": 32, "intermediate_size": 32}
_TEXT |= {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
_TEXT |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
_TWO_STACKS = {"decoder_layers": 1, "decoder_attention_heads": 4}
_IMAGE = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "image_size": 32}

TEXT = {
    "Qwen2ForCausalLM": _GROUPED,
    "Qwen3ForCausalLM": _GROUPED,
    "Gemma2ForCausalLM": _GROUPED | {"sliding_window": 4},
    "Gemma3ForCausalLM": _GROUPED | {"sliding_window": 4},
    "PhiForCausalLM": {},
    "Phi3ForCausalLM": {},
    "MistralForCausalLM": _GROUPED | {"sliding_window": 4},
    "OPTForCausalLM": {"ffn_dim": 32},
    "GPTNeoXForCausalLM": {},
    "GPTJForCausalLM": {"rotary_dim": 4},
    "BloomForCausalLM": {},
    "FalconForCausalLM": {},
    "RobertaModel": {},
    "DebertaV2Model": {
        "relative_attention": True,
        "pos_att_type": ["c2p", "p2c"],
        "position_buckets": 8,
    },
    "MPNetModel": {},
    "ModernBertModel": {"num_hidden_layers": 2, "local_attention": 4},
    "BartModel": _TWO_STACKS | {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32},
    "CLIPTextModel": {},
}
VISION = {
    "ViTModel": _IMAGE | {"patch_size": 8, "intermediate_size": 32},
    "CLIPVisionModel": _IMAGE | {"patch_size": 8, "intermediate_size": 32},
    "ConvNextModel": {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]},
    "SwinModel": {
        "image_size": 32,
        "embed_dim": 8,
        "depths": [2],
        "num_heads": [2],
        "window_size": 4,
    },
    "MobileNetV1Model": {"depth_multiplier": 0.125},
}


def load(name, **changes):
    """The model, its exported program, and keyword arguments of other sizes than the export's."""
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    settings = _TEXT | TEXT.get(name, {}) if name not in VISION else VISION[name]
    model = kind(kind.config_class(**settings | changes)).eval()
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
