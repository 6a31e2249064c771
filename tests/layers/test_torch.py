"""A GPT-2 that torch exports. Torch is imported on use, since only these tests need it."""

import functools

import pytest

import tvm_roofline_widget as rl
from tests.estimate.helpers import CPU
from tests.layers.helpers import (
    assert_roll_ups_sum,
    estimate,
    layers,
    product_flops,
    share_with_a_layer,
    sites,
)
from tests.networks import fused_pipeline
from tvm_roofline_widget.api.machine import machine_of
from tvm_roofline_widget.measure.capture.saved_builds import SAVE_BUILDS

pytestmark = pytest.mark.torch
TOKENS, WIDTH, HEADS, WORDS = 8, 128, 4, 200


@functools.cache
def gpt2():
    import torch
    from torch import nn

    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.c_attn, self.c_proj = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
            self.register_buffer("mask", torch.full((TOKENS, TOKENS), -1e9).triu(1))

        def forward(self, x):
            parts = self.c_attn(x).split(WIDTH, dim=2)
            q, k, v = (part.view(1, TOKENS, HEADS, -1).transpose(1, 2) for part in parts)
            scores = q @ k.transpose(2, 3) * (WIDTH // HEADS) ** -0.5 + self.mask
            return self.c_proj((scores.softmax(-1) @ v).transpose(1, 2).reshape(x.shape))

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.ln_1, self.attn, self.ln_2 = nn.LayerNorm(WIDTH), Attention(), nn.LayerNorm(WIDTH)
            self.mlp = nn.Sequential(
                nn.Linear(WIDTH, 4 * WIDTH), nn.GELU("tanh"), nn.Linear(4 * WIDTH, WIDTH)
            )

        def forward(self, x):
            x = x + self.attn(self.ln_1(x))
            return x + self.mlp(self.ln_2(x))

    class GPT2(nn.Module):
        def __init__(self):
            super().__init__()
            self.wte, self.wpe = nn.Embedding(WORDS, WIDTH), nn.Embedding(TOKENS, WIDTH)
            self.h, self.ln_f = nn.Sequential(Block(), Block()), nn.LayerNorm(WIDTH)
            self.lm_head = nn.Linear(WIDTH, WORDS, bias=False)
            self.lm_head.weight = self.wte.weight

        def forward(self, ids):
            return self.lm_head(self.ln_f(self.h(self.wte(ids) + self.wpe(torch.arange(TOKENS)))))

    model, ids = GPT2().eval(), torch.arange(TOKENS)[None]
    flops = {
        path: 2 * TOKENS * (2 * TOKENS * WIDTH if type(m) is Attention else m.weight.numel())
        for path, m in model.named_modules()
        if type(m) in (Attention, nn.Linear)
    }
    return torch.export.export(model, (ids,)), ids.numpy(), flops


@pytest.mark.parametrize("fused", [False, True])
def test_every_product_is_in_its_own_module(fused):
    program, ids, expected = gpt2()
    pipeline = fused_pipeline() if fused else None
    report = rl.profile(program, ids, pipeline=pipeline, machine=machine_of(CPU), budget=0.2)
    found = product_flops(report)
    assert len(expected) == 11
    assert found.keys() == expected.keys()
    if fused:  # A kernel's bias is in its count.
        assert all(flops <= found[layer] <= 1.05 * flops for layer, flops in expected.items())
    else:
        assert found == expected
    assert share_with_a_layer(report, "total_roof_time_us") >= 0.95
    assert_roll_ups_sum(report)


def test_weights_have_their_paths_after_folding():
    found = sites(rl.import_model(gpt2()[0]), "zero")
    first = next(site for site in found if site.layer == "h.1.mlp.0" and site.operator == "matmul")
    weights = [value.name for value in first.arguments if value.is_weight]
    assert weights == ["h.1.mlp.0.weight", "h.1.mlp.0.bias"]
    norms = layers(found, ["layer_norm"])
    assert norms == ["h.0.ln_1", "h.0.ln_2", "h.1.ln_1", "h.1.ln_2", "ln_f"]


def test_tvms_own_importer_gets_a_hint():
    from tvm.relax.frontend.torch import from_exported_program

    with SAVE_BUILDS.held():  # As in a notebook, where we see it bind the parameters.
        theirs = from_exported_program(gpt2()[0])
    report = estimate(theirs)
    linear = {path.replace(".", "_") for path in gpt2()[2] if not path.endswith(".attn")}
    assert product_flops(report).keys() - {"wte", "lm_head"} == linear - {"lm_head"} | {None}
    assert sum("import_model" in warning for warning in report.warnings) == 1
    with_parameters = from_exported_program(gpt2()[0], keep_params_as_input=True)
    assert layers(sites(with_parameters))[0] == "h_0_attn_c_attn"


def test_shapes_fix_a_dynamic_program():
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(8, 4, bias=False))
    batch = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(model, (torch.ones(2, 8),), dynamic_shapes=batch)
    assert product_flops(estimate(program, shapes={"input": (5, 8)})) == {"0": 2 * 5 * 8 * 4}
