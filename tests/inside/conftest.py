import contextlib
import functools

import pytest

from tvm_roofline_widget.measure.child_process import ChildProcess
from tvm_roofline_widget.profiler import inspection


@pytest.fixture(scope="module", autouse=True)
def _quick_inspections():
    """A file's inspections are short, and share a child process for each number of threads."""
    with contextlib.ExitStack() as children, pytest.MonkeyPatch.context() as patch:

        @functools.cache
        def shared(threads):
            return contextlib.nullcontext(children.enter_context(ChildProcess(threads)))

        patch.setattr(inspection, "ChildProcess", shared)
        briefly = functools.partial(inspection.inspect_in, seconds=0.7)
        patch.setattr(inspection, "inspect_in", briefly)
        yield
