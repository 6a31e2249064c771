"""Some families from transformers, with open sizes, against eager torch."""

import pytest

pytestmark = [pytest.mark.torch, pytest.mark.slow, pytest.mark.latest_only]


@pytest.mark.parametrize(
    "name", ["Gemma2ForCausalLM", "MixtralForCausalLM", "BloomForCausalLM", "SwinModel"]
)
def test_a_family_agrees_at_other_sizes(h, name):
    from tests.torch_import import families

    model, program, others = families.load(name)
    run = h.imported(program)
    for given in others:
        tensors = [value for value in given.values() if value is not False]
        h.assert_agrees(run(*tensors), model(**given), slack=5)
