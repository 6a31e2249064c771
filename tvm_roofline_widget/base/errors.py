"""Our exception types, and TVM's errors in short."""

import contextlib
from collections.abc import Iterator

_CAUSE_CHARACTERS = 500


class RooflineError(Exception):
    """Something could not be profiled, read or written. The message says what to do next."""


class NothingRanError(RooflineError):
    """No call was seen. Its arguments are the causes that are known, if any."""

    def __str__(self) -> str:
        return " ".join(self.args) or (
            'No TVM kernel ran. Call the model, as in `vm["main"](x)` or `lib["main"](a, b)`, '
            "through a handle that is fetched where it is profiled. A cell may also just end in "
            "an IRModule, a PrimFunc or a Schedule, which `profile` takes too."
        )


def tvm_cause(error: BaseException) -> str:
    """One of TVM's errors on one line, with no full stop.

    A long one keeps both ends: the cause may precede a dump of IR, or follow a stack trace.
    """
    text = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    half = _CAUSE_CHARACTERS // 2
    return text if len(text) <= _CAUSE_CHARACTERS else f"{text[:half]} … {text[-half:]}"


@contextlib.contextmanager
def tvm_errors(failure: str) -> Iterator[None]:
    """Raise any error of the block as a RooflineError: `failure`, then its cause."""
    try:
        yield
    except Exception as error:
        raise RooflineError(f"{failure}: {tvm_cause(error)}") from error
