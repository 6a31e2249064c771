"""Open sizes: how they are fixed, and that none outside the export's range gives a result."""

import pytest

import tvm_roofline_widget as rl

pytestmark = pytest.mark.torch


def shapes_of(module):
    return [[int(size) for size in param.ty.shape] for param in module["main"].params]


def test_a_slice_of_a_position_table(torch, h):
    table, dynamic = torch.randn(1, 32, 4), [{1: torch.export.Dim("seq", max=32)}]
    program = h.export(
        lambda m, x: x + m.table[:, : x.shape[1]], torch.ones(2, 8, 4), dynamic=dynamic, table=table
    )
    run = h.imported(program)
    for x in (torch.randn(2, length, 4) for length in (0, 1, 5, 32)):
        h.assert_agrees(run(x), x + table[:, : x.shape[1]])
    with pytest.raises(Exception, match="only for seq <= 32, where seq is axis 1 of 'args_0'"):
        run(torch.ones(2, 33, 4))
    with pytest.raises(rl.RooflineError, match="only for seq <= 32"):
        rl.import_model(program, {"seq": 33})
    assert shapes_of(rl.import_model(program, {"seq": 1})) == [[2, 1, 4]]


def test_a_lookup_past_a_position_table_raises_though_the_export_set_no_limit(torch, h):
    def function(m, x):
        return x + m.positions(torch.arange(x.shape[0])[None] + 2)[0]

    table, dynamic = torch.nn.Embedding(8, 4), [{0: torch.export.Dim("seq")}]
    run = h.imported(h.export(function, torch.ones(3, 4), dynamic=dynamic, positions=table))
    h.assert_agrees(run(torch.zeros(6, 4)), table.weight[2:])
    with pytest.raises(Exception, match=r"at 'positions'.* among 8 entries"):
        run(torch.zeros(7, 4))


def test_a_size_of_1_raises_where_the_graph_takes_it_for_more(torch, h):
    dynamic = [{0: torch.export.Dim("rows")}]
    run = h.imported(h.export(lambda _, x: x[:2] * 2, torch.ones(4, 3), dynamic=dynamic))
    with pytest.raises(Exception, match="lies outside its tensor"):
        run(torch.ones(1, 3))


def test_derived_dimensions(torch, h):
    def function(_, x, y, z):
        return x.view(-1, 2).sum(1)[1:] * z.sum() + y.sum(), z[1:] + y

    half, rows = torch.export.Dim("half", min=3, max=50), torch.export.Dim("rows", min=4)
    inputs = torch.randn(8), torch.randn(5), torch.randn(6)
    program = h.export(function, *inputs, dynamic=[{0: 2 * half}, {0: rows}, {0: rows + 1}])
    run, others = h.imported(program), (torch.randn(12), torch.randn(4), torch.randn(5))
    h.assert_agrees(run(*others), function(None, *others))
    for sizes, fault in (
        ((9, 4, 5), r"form 2\*half"),
        ((8, 3, 4), "rows.* >= "),
        ((8, 4, 6), "args_2"),
    ):
        with pytest.raises(Exception, match=fault):
            run(*map(torch.ones, sizes))
    assert shapes_of(rl.import_model(program, {"half": 3, "args_2": (8,)})) == [[6], [7], [8]]
    for shapes in ({"args_0": (7,)}, {"rows": 4, "args_2": (8,)}):
        with pytest.raises(rl.RooflineError, match="cannot be"):
            rl.import_model(program, shapes)
    with pytest.raises(rl.RooflineError, match=r"no input 'row'.*'half'"):
        rl.import_model(program, {"row": 4})


def test_lengths_that_were_declared_apart_are_tied(torch, h):
    attend = torch.nn.functional.scaled_dot_product_attention
    inputs, length = (
        list(map(torch.clone, torch.randn(3, 1, 2, 5, 4))),
        {2: torch.export.Dim.DYNAMIC},
    )
    module = rl.import_model(h.export(lambda _, *xs: attend(*xs), *inputs, dynamic=[length] * 3))
    assert len(module.functions) == 1  # No kernel copies the values.
    run, (query, key, value) = h.compiled(module), (torch.randn(1, 2, n, 4) for n in (3, 7, 7))
    h.assert_agrees(run(query, key, value), attend(query, key, value))
    with pytest.raises(Exception, match="args_2"):
        run(query, key, query)


def test_the_models_own_assertions_are_checked(torch, h):
    def function(_, x, count):
        torch._assert_async((x > 0).all(), "x is not positive")
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= x.shape[0])
        return x[:n]

    run, x = h.imported(h.export(function, torch.ones(5), torch.tensor(2))), torch.rand(5) + 1
    h.assert_agrees(run(x, 4), x[:4])
    for inputs, fault in (((-x, 4), "x is not positive"), ((x, 6), "<= 5"), ((x, -1), ">= 0")):
        with pytest.raises(Exception, match=fault):
            run(*inputs)
