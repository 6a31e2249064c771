import pytest

import tvm_roofline_widget as rl
from tests.rollups.samples import layered

pytestmark = pytest.mark.latest_only

DOTS = ("h.0.attn.c_attn", "h.0.mlp", "h.1.mlp", "head")
SLASHES = ("/enc/layer.0/q/MatMul", "/enc/layer.0/k/MatMul", "/enc/layer.1/MatMul", "/Gemm")


@pytest.mark.parametrize(
    ("layers", "depth", "expected"),
    [
        (DOTS, 1, {"h": 60, "head": 40}),
        (DOTS, 2, {"head": 40, "h.0": 30, "h.1": 30}),
        (DOTS, 9, dict(zip(DOTS, (10, 20, 30, 40), strict=True))),
        (SLASHES, 1, {"/enc": 60, "/Gemm": 40}),
        (SLASHES, 2, {"/Gemm": 40, "/enc/layer.0": 30, "/enc/layer.1": 30}),
        (("a, b.c", "...", "/"), 1, {"a, b": 10, "...": 20, "/": 30}),
    ],
)
def test_names_are_cut_at_slashes_or_else_dots(layers, depth, expected):
    lines = rl.Report(layered(*layers)).to_dataframe(by="layer", depth=depth).set_index("layer")
    assert lines.total_time_us.dropna().to_dict() == expected
    assert lines.total_time_us.dropna().is_monotonic_decreasing


def test_a_name_stays_text_in_a_sheet(tmp_path):
    rl.Report(layered("=1+1")).to_csv(tmp_path / "r.csv", by="layer")
    assert (tmp_path / "r.csv").read_text().splitlines()[1].startswith("'=1+1,1,10.0,")
