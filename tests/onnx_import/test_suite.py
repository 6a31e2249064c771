"""The ONNX project's own tests of its operators, from the installed `onnx` package."""

import collections
import functools
import re
import warnings

import numpy as np
import pytest
import tvm
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from .verdicts import verdict

pytestmark = [pytest.mark.slow, pytest.mark.latest_only]

CHANCE_AND_TRAINING = re.compile("bernoulli|dropout|random|_sce_|nllloss|momentum|_ada|gradient")
SETTINGS = re.compile("scales|roi|min|max|constant_value|(iou|score)_threshold")
"""The inputs of floats that exporters write as constants, as they do all integers."""


@functools.cache
def cases():
    """Those that take and give tensors. An expanded one repeats another by its function's body."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = collect_testcases(None)
    return [
        case
        for case in found
        if "expanded" not in case.name and not CHANCE_AND_TRAINING.search(case.name)
        if all(isinstance(x, np.ndarray | np.generic) for side in case.data_sets[0] for x in side)
    ]


def is_float32(case):
    inputs, outputs = ({x.dtype.name for x in side} for side in case.data_sets[0])
    return "float32" in inputs and inputs | outputs <= {"float32", "int64", "int32", "bool"}


def judged(case):
    model, (inputs, expected) = type(case.model)(), case.data_sets[0]
    model.CopyFrom(case.model)
    del model.graph.input[:]
    given = []
    for at, (info, x) in enumerate(zip(case.model.graph.input, inputs, strict=False)):
        is_data = "float" in x.dtype.name or (at == 0 and not is_float32(case))
        if is_data and not SETTINGS.fullmatch(info.name):
            model.graph.input.append(info)
            given.append(x)
        else:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(x), info.name))
    # Compiling each kernel's checks of its arguments would double the time.
    with tvm.transform.PassContext(config={"tirx.disable_assert": True}):
        return verdict(model, given, expected)


def share_right(chosen):
    found = collections.defaultdict(list)
    for case in chosen:
        kind, why = judged(case)
        found[kind].append(f"{case.name}: {why}")
    print({kind: len(names) for kind, names in found.items()})
    assert found["wrong"] + found["failed later"] == []
    return len(found["right"]) / len(chosen)


def test_float32_cases_are_right_or_refused():
    chosen = list(filter(is_float32, cases()))
    assert len(chosen) > 500
    assert share_right(chosen) >= 0.95


def test_a_sample_of_other_types_is_right_or_refused():
    assert share_right([case for case in cases() if not is_float32(case)][::6]) >= 0.75
