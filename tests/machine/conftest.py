import pytest

from tvm_roofline_widget.measure.machine import measure, topology
from tvm_roofline_widget.measure.machine.probes import runner, sampling
from tvm_roofline_widget.measure.machine.probes.tvmscript import compile_probes

_built = {}


def _build_once(kernels, target):
    key = (tuple(kernels), str(target))
    if key not in _built:
        _built[key] = compile_probes(kernels, target)
    return _built[key]


@pytest.fixture
def quick(monkeypatch, tmp_path):
    """Real probes, briefly and on little memory, with a cache folder that starts empty."""
    monkeypatch.setenv("TVM_ROOFLINE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(measure, "MEMORY_S", 0.01)
    monkeypatch.setattr(measure, "COMPUTE_S", 0.01)
    monkeypatch.setattr(sampling, "SAMPLE_S", 1e-4)
    monkeypatch.setattr(sampling, "ATTEMPTS", 1)
    monkeypatch.setattr(topology, "dram_size", lambda last_cache, memory: 32 << 20)
    monkeypatch.setattr(runner, "compile_probes", _build_once)
    return tmp_path / "cache"
