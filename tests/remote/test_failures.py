"""A server that goes away is an error, and a cell that runs remotely says what to call."""

import numpy as np
import pytest
import tvm
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
from tvm import relax

import tvm_roofline_widget as rl
from tests.estimate.helpers import CPU
from tests.models import matmul, module_of
from tests.remote import servers
from tvm_roofline_widget.measure.machine.device import Device
from tvm_roofline_widget.measure.timing import on_device


@pytest.mark.latest_only
@pytest.mark.parametrize("fate", ["kill", "suspend"])
def test_a_server_that_is_lost_while_timing(monkeypatch, fate):
    time_alone = on_device.time_alone
    with servers.server() as server:
        session = servers.connect(server)
        processes = servers.processes(server)

        def lose_it_first(*arguments, **options):
            monkeypatch.setattr("tvm_roofline_widget.tvm_glue.connection.ANSWER_S", 0.5)
            for process in processes:
                getattr(process, fate)()
            return time_alone(*arguments, **options)

        monkeypatch.setattr(on_device, "time_alone", lose_it_first)
        try:
            with pytest.raises(rl.RooflineError, match=r"connection .* is lost.*at hand was main"):
                rl.profile(matmul(8, 8, 8), remote=session, machine=CPU)
        finally:
            if fate == "suspend":
                for process in processes:
                    process.kill()


@pytest.mark.latest_only
def test_a_kernel_that_crashes_the_server_is_named():
    module = module_of(
        lambda x, ids: relax.op.take(x, ids, axis=0), x=((4, 8), "float32"), ids=((1,), "int64")
    )
    inputs = np.ones((4, 8), "float32"), np.array([1 << 44])
    with (
        servers.session() as session,
        pytest.raises(rl.RooflineError, match=r"lost.*at hand was take"),
    ):
        rl.profile(module, *inputs, remote=session, machine=CPU)


def test_a_cell_that_runs_remotely_says_which_call_to_use(board, capsys):
    library = Device.of(None, board).load(tvm.compile(matmul(4, 4, 4), "llvm").jit())
    a, c = (tvm.runtime.tensor(np.ones((4, 4), "float32"), board.cpu()) for _ in range(2))
    shell = InteractiveShell(config=Config({"HistoryManager": {"enabled": False}}))
    shell.user_ns.update(library=library, a=a, c=c)
    shell.run_line_magic("load_ext", "tvm_roofline_widget")
    try:
        shell.run_cell_magic("roofline", "", 'library["main"](a, a, c)')
    finally:
        shell.run_line_magic("unload_ext", "tvm_roofline_widget")
    assert (c.numpy() == 4).all()
    assert "profile(mod, target=target, remote=session)" in capsys.readouterr().err
