"""Spells batch norms out as arithmetic, and keeps each in its own mode."""

from typing import Any

import tvm
from tvm import relax

_BATCH_NORM = "relax.nn.batch_norm"


def decompose_norms(mod: Any) -> Any:
    """Apply `DecomposeOpsForInference`, except to batch norms that are in training mode.

    TVM's pass would make those use their stored statistics too, so they get their kernels first.
    What nothing reads, such as the new statistics, is dropped.
    """
    legalize = tvm.ir.Op.get(_BATCH_NORM).get_attr("FLegalize")

    def if_training(builder: Any, call: Any) -> Any:
        return legalize(builder, call) if call.attrs.training else call

    others = [name for name in tvm.ir.Op.list_op_names() if name != _BATCH_NORM]
    mod = relax.transform.LegalizeOps({_BATCH_NORM: if_training}, skip_ops=others)(mod)
    return relax.transform.DeadCodeElimination()(relax.transform.DecomposeOpsForInference()(mod))
