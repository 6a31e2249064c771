"""TVM's passes recurse, and a long expression overflows an ordinary stack."""

import subprocess
import sys

import pytest

SCRIPT = """
import tvm_roofline_widget as rl
from tests.counting.kernels import long_sum

func = long_sum(5000)
print(rl.count(func).flops, rl.estimate(func, "t4", "llvm").to_dataframe().flops[0])
"""


@pytest.mark.slow
@pytest.mark.latest_only
def test_count_and_estimate_both_survive_a_sum_of_5000_terms(pytestconfig):
    command = [sys.executable, "-c", SCRIPT]
    output = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True)
    assert output.split() == [str(8 * 4999)] * 2
