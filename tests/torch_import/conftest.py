"""torch is imported on use, since the other tests are collected without it."""

import importlib

import pytest


@pytest.fixture
def torch():
    module = importlib.import_module("torch")
    module.manual_seed(0)
    return module


@pytest.fixture
def h():
    """`helpers.py`."""
    return importlib.import_module("tests.torch_import.helpers")
