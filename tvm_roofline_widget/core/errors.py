"""Our exception types, and TVM's errors in short."""

import contextlib
import re
import signal
import threading
from collections.abc import Iterator
from types import FrameType

_CAUSE_CHARACTERS = 500
CHECK_FAILED = "The model cannot take inputs of these sizes"
BAD_VALUES = "The model cannot take inputs with these values"
"""How the messages of an imported model's own checks start. The VM wraps them in its own."""


class RooflineError(Exception):
    """Something could not be profiled, read or written. The message says what to do next."""


class NothingRanError(RooflineError):
    """No call was seen. Its arguments are the causes that are known, if any."""

    def __str__(self) -> str:
        return " ".join(self.args) or (
            'No TVM kernel ran. Call the model, as in `vm["main"](x)` or `lib["main"](a, b)`. '
            "A kernel that C++ fetches and calls by itself is not seen. A cell may also just end "
            "in an IRModule, a PrimFunc or a Schedule, which `profile` takes too."
        )


def tvm_cause(error: BaseException) -> str:
    """One of TVM's errors on one line, with no full stop.

    A long one keeps both ends: the cause may precede a dump of IR, or follow a stack trace.
    """
    text = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    if own := re.search(rf"((?:{CHECK_FAILED}|{BAD_VALUES}).*)\. match_cast error", text):
        text = own[1]
    half = _CAUSE_CHARACTERS // 2
    return text if len(text) <= _CAUSE_CHARACTERS else f"{text[:half]} … {text[-half:]}"


@contextlib.contextmanager
def tvm_errors(failure: str) -> Iterator[None]:
    """Raise an error of TVM's in the block as a RooflineError: `failure`, then its cause."""
    try:
        with _reraising_ctrl_c():
            yield
    except RooflineError:
        raise
    except Exception as error:
        raise RooflineError(f"{failure}: {tvm_cause(error)}") from error


@contextlib.contextmanager
def _reraising_ctrl_c() -> Iterator[None]:
    """Raise KeyboardInterrupt after the block, if Ctrl-C was pressed in it.

    In Python code that TVM calls, Ctrl-C becomes another error, and some passes swallow that.
    """
    handler, pressed = signal.getsignal(signal.SIGINT), False
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def remember(number: int, frame: FrameType | None) -> None:
        nonlocal pressed
        try:
            handler(number, frame)
        except KeyboardInterrupt:
            pressed = True
            raise

    signal.signal(signal.SIGINT, remember)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            raise KeyboardInterrupt from None
