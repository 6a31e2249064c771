"""`%unload_ext` leaves TVM as `%load_ext` found it, in a real IPython shell."""

import ctypes
import os
import sys
import types

import pytest
import tvm
import tvm.relax.frontend.onnx
import tvm_ffi
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
from tvm import relax

import tvm_roofline_widget as rl
from tests.layers.helpers import WEIGHTS_OF_TWO_BLOCKS, layers, sites
from tests.models import MACHINE, QUICK, Dense, kernels, ones
from tvm_roofline_widget.report.files.machine_file import save_machine
from tvm_roofline_widget.tvm_glue import abi, cuda_libraries, provenance, tir_pipelines, versions

FEATURES = """%%roofline --quiet --machine machine.json --budget 0
import tvm, tvm_roofline_widget as rl
from tests.layers.helpers import two_blocks
from tests.llama import Config, Server, llama
from tests.models import MACHINE, matmul

model = rl.import_model(two_blocks())
rl.estimate(model, MACHINE, target="llvm", pipeline="zero")
schedule = tvm.s_tir.Schedule(matmul(4, 4, 4))
module, weights = llama(Config(layers=1))
server = Server(tvm.compile(module, "llvm"), weights)
server.prefill([1, 2])
fetched = server.vm["decode"]
"""


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # IPython replaces it.
    save_machine(MACHINE, "machine.json")
    provenance.forget_all()  # What earlier tests have left.
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    yield shell
    shell.extension_manager.unload_extension("tvm_roofline_widget")
    shell.reset(new_session=False)
    InteractiveShell.clear_instance()


def entry_point(function):
    return ctypes.c_size_t.from_address(abi.handle(function) + abi.HEADER_BYTES + abi.WORD).value


def snapshot():
    """By owner and name: the callables of TVM's modules and classes, and what its tables hold."""
    modules = {n: m for n, m in sys.modules.copy().items() if n.split(".")[0] in ("tvm", "tvm_ffi")}
    classes = {v for m in modules.values() for v in vars(m).values() if isinstance(v, type)}
    found = {
        owner: {n: id(v) for n, v in vars(owner).items() if callable(v)}
        for owner in (*modules.values(), *classes)
    }
    functions = {n: tvm.get_global_func(n) for n in tvm_ffi.registry.list_global_func_names()}
    return found | {
        "global functions": {n: (abi.handle(f), entry_point(f)) for n, f in functions.items()},
        "pipelines": dict(tvm.tirx.compilation_pipeline.PIPELINE_MAP),
        "errors": dict(tvm_ffi.core.ERROR_NAME_TO_TYPE),
        "environment": dict(os.environ),
    }


def changes(before, after):
    """TVM registers functions of its own as more of it is imported, and caches some in modules."""
    for owner, held in before.items():
        for name in held.keys() | after[owner].keys():
            grows = owner == "global functions" or isinstance(owner, types.ModuleType)
            is_tvms = grows and name not in held and "roofline" not in name
            if held.get(name) != after[owner].get(name) and not is_tvms:
                yield owner, name


def test_tvm_is_as_it_was_and_what_the_user_holds_still_works(shell, monkeypatch):
    vm = relax.VirtualMachine(tvm.compile(Dense, "llvm"), tvm.cpu())
    earlier, boxed = vm["main"], tvm_ffi.Array([vm["main"]])
    tvm.register_global_func("test.unload", vm["main"], override=True)
    before, own_entry = snapshot(), entry_point(earlier)

    shell.run_cell("%load_ext tvm_roofline_widget").raise_error()
    shell.run_cell(FEATURES).raise_error()
    names = shell.user_ns
    assert "batch_prefill_ragged_kv" in kernels(names["_roofline"]).index
    with monkeypatch.context() as patch:  # as for a module with kernels of both kinds
        patch.setattr(tir_pipelines, "_needs_tirx", lambda _: True)
        tir_pipelines.tir_pipeline_for(names["schedule"].mod)
    changed = set(changes(before, snapshot()))
    assert {(tvm.transform.Pass, "__call__"), ("global functions", "test.unload")} < changed
    assert own_entry not in map(entry_point, (earlier, boxed[0], names["fetched"]))

    shell.run_cell("%unload_ext tvm_roofline_widget").raise_error()
    assert not list(changes(before, snapshot()))
    assert set(map(entry_point, (earlier, boxed[0], names["fetched"]))) == {own_entry}
    tvm_ffi.remove_global_func("test.unload")

    names["server"].decode()
    assert sorted(layers(sites(names["model"]))) == sorted(WEIGHTS_OF_TWO_BLOCKS)
    with rl.record(**QUICK) as recording:
        for main in earlier, boxed[0]:
            main(ones(4, 32), ones(32, 16))
    assert recording.report.to_dataframe().set_index("function").calls["matmul"] == 2
    assert own_entry not in map(entry_point, (earlier, names["fetched"]))


def test_the_path_of_cudas_headers_is_taken_back_and_set_again_on_use(shell, monkeypatch, tmp_path):
    count, header = rl.count, tmp_path / "cuda/include/cuda_runtime.h"
    monkeypatch.setattr(cuda_libraries, "_load_error", lambda _: None)
    monkeypatch.setattr(cuda_libraries, "_toolkit", lambda: None)
    monkeypatch.setattr(cuda_libraries, "_in_wheel", {header.name: header}.get)
    monkeypatch.delenv("CUDA_PATH", raising=False)
    monkeypatch.setenv("TVM_CUDA_NVRTC_EXTRA_OPTS", "-DMINE")
    before = dict(os.environ)
    versions.require_tvm.cache_clear()
    shell.run_cell("%load_ext tvm_roofline_widget").raise_error()
    assert os.environ["CUDA_PATH"] == str(tmp_path / "cuda")
    shell.run_cell("%unload_ext tvm_roofline_widget").raise_error()
    assert dict(os.environ) == before
    count(tvm.tirx.PrimFunc([], tvm.tirx.Evaluate(0)))
    assert os.environ["CUDA_PATH"] == str(tmp_path / "cuda")
    provenance.forget_all()
