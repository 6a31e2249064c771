"""Buffers and inputs that a model changes."""

import pytest

import tvm_roofline_widget as rl
from tests.estimate.helpers import CPU
from tvm_roofline_widget.api.machine import machine_of

pytestmark = pytest.mark.torch


def counter(torch, h):
    return h.export(lambda m, x: m.total.add_(x) * 1, torch.ones(8), total=torch.zeros(8))


def test_a_changed_buffer_is_refused_by_name_unless_its_state_is_explicit(torch, h):
    program, x = counter(torch, h), torch.randn(8)
    with pytest.raises(rl.RooflineError, match=r"buffers \('total'\).*explicit_state=True"):
        rl.import_model(program)
    run = h.imported(program, explicit_state=True)
    _, total = run(x, torch.zeros(8))
    h.assert_agrees(run(x, torch.from_numpy(total)), (2 * x, 2 * x))
    with pytest.raises(Exception, match="total"):
        run(x)


def test_profile_passes_the_buffers_itself(torch, h):
    program = counter(torch, h)
    report = rl.profile(program, torch.ones(8), machine=machine_of(CPU), budget=0.1)
    assert report.to_dataframe()["flops"].max() == 8
    assert not program.state_dict["total"].any()


def test_a_changed_input_is_returned_once(torch, h):
    def function(_, keys, values, at, new):
        values[:, :, at] = -new
        return keys.index_copy_(2, at, new), values.sum(2)

    inputs = (
        torch.randn(1, 2, 8, 4),
        torch.randn(1, 2, 8, 4),
        torch.tensor([3]),
        torch.randn(1, 2, 1, 4),
    )
    got = h.imported(h.export(function, *inputs))(*inputs)
    h.assert_agrees(got, (function(None, *inputs), inputs[1]))


def test_a_write_under_one_name_is_seen_under_another(torch, h):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(4))
            self.holder = type("Holder", (), {"total": self.total})

        def forward(self, x):
            self.holder.total.add_(x)
            return self.total * 2

    run = h.imported(torch.export.export(Model(), (torch.ones(4),)), explicit_state=True)
    x, total = torch.randn(2, 4)
    h.assert_agrees(run(x, total), (2 * (x + total), x + total))


def test_buffers_that_overlap_are_refused(torch, h):
    whole = torch.zeros(8)
    program = h.export(lambda m, x: m.a.add_(x) + m.b, torch.ones(4), a=whole[:4], b=whole[2:6])
    with pytest.raises(rl.RooflineError, match="changes 'a', which shares its memory with 'b'"):
        rl.import_model(program, explicit_state=True)


def test_a_batch_norm_in_training_mode_stays_in_it(torch, h):
    norm, x = torch.nn.BatchNorm2d(3), torch.randn(2, 3, 4, 4) + 5
    h.assert_agrees(h.imported(torch.export.export(norm, (x,)))(x), norm(x))
    program = h.export(lambda m, x: m.norm(x)[0, :, 0, 0] + m.norm.running_var, x, norm=norm)
    got = h.imported(program, explicit_state=True)(x, norm.running_var)
    h.assert_agrees(got, (program.module()(x), program.state_dict["norm.running_var"]))
