"""What a program may take, hold and return, and the forms in which it may come."""

import io
import subprocess
import sys

import numpy as np
import pytest

import tvm_roofline_widget as rl
from tvm_roofline_widget.tvm_glue.relax_reader import bindings, called, name_of

pytestmark = [
    pytest.mark.torch,
    pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning"),
]


def names(module):
    return [param.name for param in module["main"].params]


def test_python_values_are_no_parameters_and_none_is_no_result(torch, h):
    class Model(torch.nn.Module):
        def forward(self, pair, scale, mode, *, more, use_cache=True, mask=None, count=1):
            assert (mode, use_cache, mask) == ("sum", False, None)
            return {"sum": (pair[0] + pair[1]) * scale, "none": None, "rest": (more["a"], count)}

    x, y, a = torch.randn(3, 2, 4)
    options = {"more": {"a": a.clone()}, "use_cache": False, "mask": None, "count": 3}
    args = ([x.clone(), y.clone()], 0.5, "sum")
    module = rl.import_model(torch.export.export(Model(), args, options))
    assert names(module) == ["pair_0", "pair_1", "more_a"]
    h.assert_agrees(h.compiled(module)(x, y, a), Model()(*args, **options))


def test_an_integer_that_may_vary_is_a_tensor_with_no_axes(torch, h):
    x, open_ = torch.randn(8), torch.export.Dim.DYNAMIC
    run = h.imported(h.export(lambda _, x, n: x[:n] * n, x, 3, dynamic=[None, open_]))
    h.assert_agrees(run(x, 5), x[:5] * 5)


def test_buffers_constants_and_tied_weights(torch, h):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = torch.nn.Embedding(5, 4), torch.nn.Linear(4, 5)
            self.head.weight, self.plain = self.table.weight, torch.randn(5)
            self.register_buffer("shift", torch.randn(4), persistent=False)
            self.register_buffer("unused", torch.randn(4, dtype=torch.complex64))

        def forward(self, ids):
            with torch.no_grad():
                hidden = self.table(ids) + self.shift
            return self.head(hidden) * self.plain + torch.tensor([1.0, 2, 3, 4, 5])

    model, ids = Model(), torch.tensor([[4, 0, 2]])
    h.assert_agrees(h.imported(torch.export.export(model, (ids,)))(ids), model(ids))


def test_autocast(torch, h):
    def function(m, x):
        with torch.autocast("cpu", torch.bfloat16):
            return m.linear(m.conv(x)).softmax(-1) + x

    members = {"conv": torch.nn.Conv1d(2, 2, 1), "linear": torch.nn.Linear(4, 4)}
    program = h.export(function, x := torch.randn(1, 2, 4), **members)
    h.assert_agrees(h.imported(program)(x), program.module()(x), slack=200)


@pytest.mark.parametrize("form", ["saved", "decomposed"])
def test_other_forms_of_a_program(torch, h, form):
    def function(m, x):
        m.total.add_(x.sum(0))
        y = m.layers(x)
        y[:, 0] = 1
        return (y + m.total).view(-1, 8) if x.shape[0] % 2 == 0 else y

    layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LayerNorm(4))
    members = {"layers": layers.requires_grad_(False), "total": torch.ones(4)}
    program = h.export(function, torch.randn(4, 4), dynamic=[{0: torch.export.Dim.AUTO}], **members)
    if form == "saved":
        torch.export.save(program, file := io.BytesIO())
        program = torch.export.load(io.BytesIO(file.getvalue()))
    else:
        program = program.run_decompositions()
    run, x = h.imported(program, explicit_state=True), torch.randn(6, 4)
    eager = h.Function(function, layers=layers, total=torch.ones(4))
    h.assert_agrees(run(x, torch.ones(4)), (eager(x), eager.total))
    with pytest.raises(Exception, match="exported only for"):
        run(torch.randn(5, 4), torch.ones(4))


def test_conditions_on_data_and_on_sizes(torch, h):
    def function(m, x):
        def inner(x):
            return torch.cond(x.shape[0] > 3, torch.sin, torch.cos, (x,))

        return torch.cond(x.sum() > 0, inner, lambda x: m.linear(x), (x,)) * 2

    dynamic, linear = [{0: torch.export.Dim("rows")}], torch.nn.Linear(4, 4)
    run = h.imported(h.export(function, torch.ones(2, 4), dynamic=dynamic, linear=linear))
    for x, arm in ((torch.rand(5, 4), torch.sin), (torch.rand(2, 4), torch.cos)):
        h.assert_agrees(run(x), arm(x) * 2)
        h.assert_agrees(run(-x), linear(-x) * 2)


def test_recurrent_layers_and_torchs_transformer(torch, h):
    def function(m, x, padding):
        recurrent = [layer(x) for layer in m.recurrent]
        return recurrent, m.encoder(x, src_key_padding_mask=padding), m.attention(x, x, x)

    nn = torch.nn
    members = {
        "recurrent": nn.ModuleList(
            [
                nn.LSTM(4, 3, 2, bidirectional=True, proj_size=2),
                nn.LSTM(4, 3),
                nn.GRU(4, 3, bias=False),
            ]
        ).append(nn.RNN(4, 3, nonlinearity="relu", batch_first=True)),
        "encoder": nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval(),
        "attention": nn.MultiheadAttention(4, 2, add_bias_kv=True).eval(),
    }
    inputs = torch.randn(2, 3, 4), torch.tensor([[0, 0, 1], [0, 0, 0]]).bool()
    run = h.imported(h.export(function, *inputs, **members))
    h.assert_agrees(run(*inputs), h.Function(function, **members)(*inputs))


def test_the_operators_that_the_optimizer_looks_for_stay_whole(torch, h):
    nn = torch.nn
    model = nn.Sequential(
        *(nn.Conv2d(2, 4, 3, bias=False), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.AvgPool2d(2)),
        *(nn.Upsample(scale_factor=2), nn.Flatten(), nn.Linear(16, 4, bias=False)),
        *(nn.LayerNorm(4), nn.GELU(), nn.Dropout(), nn.Softmax(-1)),
    )
    module = rl.import_model(torch.export.export(model.eval(), (torch.ones(1, 2, 6, 6),)))
    callees = filter(None, (name_of(called(value)) for _, value in bindings(module["main"].body)))
    assert [name.rpartition(".")[2] for name in callees] == [
        *("conv2d", "relu", "max_pool2d", "avg_pool2d", "resize2d", "reshape", "permute_dims"),
        *("matmul", "layer_norm", "gelu", "softmax"),
    ]


def test_a_refusal_lists_every_operator_and_argument_with_its_layer(torch, h):
    def function(m, x):
        unused = torch.rand_like(x)  # noqa: F841
        attended = torch.nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
        return (
            m.drop(x),
            m.special(x).erfinv(),
            attended,
            x.view(torch.int32),
            x.t().as_strided([2], [1]),
        )

    special = h.Function(lambda _, x: torch.fft.rfft(x).real)
    program = h.export(function, torch.ones(4, 4), drop=torch.nn.Dropout(), special=special)
    with pytest.raises(rl.RooflineError) as refusal:
        rl.import_model(program)
    text = str(refusal.value)
    for line in (
        "aten.dropout, at 'drop': it draws random numbers",
        "aten.fft_rfft, at 'special': it needs aten._fft_r2c",
        "aten.erfinv, at 'erfinv': this operator is not supported",
        "aten.scaled_dot_product_attention, at 'scaled_dot_product_attention'",
        "dropout_p=0.5",
        "aten.view, at 'view'",
        "aten.as_strided, at 'as_strided'",
    ):
        assert line in text
    assert "rand_like" not in text and "shapes=" not in text


def test_an_argument_that_a_converter_does_not_take_is_refused(torch, h, monkeypatch):
    from tvm_roofline_widget.models.torch.operators import table

    monkeypatch.setitem(table._CONVERTERS, "cumsum", [(lambda b, x: x, None)])
    monkeypatch.setattr(
        "tvm_roofline_widget.models.torch.flattening.decompositions_of", lambda _: []
    )
    with pytest.raises(rl.RooflineError, match=r"aten\.cumsum, .* not supported with dim=1"):
        rl.import_model(h.export(lambda _, x: x.cumsum(1), torch.ones(2, 2)))


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda m, x, at: m.table(at), -1),
        (lambda m, x, at: m.table(at.cumsum(0) + 1), 2),
        (lambda m, x, at: x.gather(0, at), -1),
        (lambda m, x, at: x[at], -4),
        (lambda m, x, at: x.index_copy(0, at, x[:2]), 3),
    ],
)
def test_a_bad_index_in_an_input_raises_as_in_torch(torch, h, function, bad):
    x, table = torch.randn(3), torch.nn.Embedding(3, 1)
    program = h.export(function, x, good := torch.tensor([0, 1]), table=table)
    run, eager, at = h.imported(program), program.module(), torch.tensor([0, bad])
    np.testing.assert_array_equal(run(x, good)[0], eager(x, good).detach())
    with pytest.raises((IndexError, RuntimeError)):
        eager(x, at)
    with pytest.raises(RuntimeError, match="out of range among 3 entries"):
        run(x, at)


def test_a_divisor_of_0_in_the_data_gives_no_plausible_number(torch, h):
    run = h.imported(h.export(lambda _, n: 7 // n, torch.tensor([1, 2])))
    assert run(torch.tensor([0, 2]))[0].tolist() == [np.iinfo("int64").min, 3]


def test_the_import_needs_no_onnx_and_prints_nothing():
    code = (
        "import sys; sys.modules['onnx'] = None; import torch, tvm_roofline_widget as rl\n"
        "layer = torch.nn.Linear(8, 8).bfloat16()\n"
        "rl.import_model(torch.export.export(layer, (torch.ones(2, 8).bfloat16(),)))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
