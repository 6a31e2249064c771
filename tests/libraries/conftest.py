import shutil

import pytest

import tvm_roofline_widget as rl
from tests.libraries.helpers import compiled, two_layers
from tests.workloads.onnx_models import shell  # noqa: F401 (a fixture)


@pytest.fixture(scope="session")
def _libraries(tmp_path_factory):
    folder, executable = tmp_path_factory.mktemp("libraries"), compiled(two_layers())
    rl.export(executable, folder / "model.so")
    rl.export(compiled(two_layers(hidden=32)), folder / "wide.so")
    executable.export_library(folder / "bare.so")
    return folder


@pytest.fixture(autouse=True)
def _in_a_folder_with_them(_libraries, tmp_path, monkeypatch):
    shutil.copytree(_libraries, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
