"""The instrument that users put in a PassContext themselves."""

from typing import Any

from ...models.layers.sites import call_sites
from ...models.layers.tracing import Follower, best_effort
from ...tvm_glue.patches import CallbackInstrument
from ...tvm_glue.saved_tir import SavedFunctions

_LAST_RELAX_PASS = "AttachGlobalSymbol"


class SaveLoweredTIR(CallbackInstrument):
    """A pass instrument that saves each PrimFunc of a build, for `roofline_from_existing`.

    It keeps no Relax function, and so no weights. A later build replaces functions of the
    same name: use one instrument for each model.
    """

    __slots__ = ("__dict__",)

    def __init__(self) -> None:
        self._functions = functions = SavedFunctions()
        follower = Follower()

        def before(module: Any, info: Any) -> None:
            functions.before_pass(module, info)
            follower.before_pass(module, info)

        def after(module: Any, info: Any) -> None:
            follower.after_pass(module, info)
            if info.name == _LAST_RELAX_PASS:
                with best_effort:
                    functions.sites = call_sites(module)

        super().__init__("SaveLoweredTIR", before, after, follower.reset)

    @property
    def functions(self) -> dict[str, Any]:
        """Name to PrimFunc, as each entered `BindTarget`."""
        return self._functions
