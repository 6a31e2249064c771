"""The operators that we convert ourselves, by domain and name."""

from ..node import Operator
from .attention import ATTENTION
from .common import RUNTIME, refused
from .detection import DETECTION
from .elementwise import ELEMENTWISE
from .images import IMAGES
from .indices import INDICES
from .noise import NOISE
from .norms import NORMS
from .products import PRODUCTS
from .quantization import QUANTIZATION
from .recurrent import RECURRENT
from .reductions import REDUCTIONS
from .runtime_attention import RUNTIME_ATTENTION
from .runtime_fusions import FUSIONS
from .runtime_quantization import RUNTIME_QUANTIZATION
from .sequences import SEQUENCES
from .windows import WINDOWS

_STANDARD = (
    ATTENTION
    | DETECTION
    | ELEMENTWISE
    | IMAGES
    | INDICES
    | NOISE
    | NORMS
    | PRODUCTS
    | QUANTIZATION
    | RECURRENT
    | REDUCTIONS
    | SEQUENCES
    | WINDOWS
)
_BLOCKED_LAYOUT = dict.fromkeys(
    (
        *("AveragePool", "Conv", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"),
        *("ReorderInput", "ReorderOutput", "Upsample"),
    ),
    Operator(refused("its layout is for one kind of CPU. Save the model at ORT_ENABLE_EXTENDED")),
)
_DOMAINS = {
    "": _STANDARD,
    RUNTIME: FUSIONS | RUNTIME_ATTENTION | RUNTIME_QUANTIZATION,
    f"{RUNTIME}.nchwc": _BLOCKED_LAYOUT,
}
OPERATORS: dict[tuple[str, str], Operator] = {
    (domain, name): row for domain, rows in _DOMAINS.items() for name, row in rows.items()
}
