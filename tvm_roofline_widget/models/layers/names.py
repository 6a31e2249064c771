"""What names tell: the layer of a weight, the operator of a kernel, and how heavy that is."""

import functools
import re
from typing import Any

import tvm

from ...tvm_glue.relax_reader import called, name_of

_GENERATED = re.compile(r"(lv|gv|alloc|storage|param|shape_heap|)[\d_]*|.*_tuple|lv\d*_.*")
_WEIGHT = re.compile(r"(.+?)[._/](weights?|bias(es)?|kernel|gamma|beta|scale|[wbs])(_\d+|:0)?")

MOVES_DATA, ELEMENTWISE, REDUCES, CONTRACTS = range(4)

_CLASSES = {
    CONTRACTS: r"conv\dd(_transpose)?|matmul|einsum|attention\w*",
    REDUCES: r"\w*(_norm|pool\dd|softmax|sort)|sum|mean|variance|std|prod|max|min|median|topk"
    r"|arg(max|min)|cum(sum|prod)|resize\dd",
    MOVES_DATA: r"reshape|flatten|squeeze|expand_dims|permute_dims|layout_transform|astype|split"
    r"|\w*strided_slice|broadcast_to|pad|dropout|full\w*|zeros\w*|ones\w*",
}
_KERNEL_NAMES = {"transpose": "permute_dims", "cast": "astype", "concatenate": "concat"}
"""Where legalising names a kernel otherwise than its operator."""


def users_name(name: str) -> str | None:
    """The name, unless TVM generated it."""
    return None if _GENERATED.fullmatch(name) else name


def unnumbered(weight: str) -> str:
    """Drop the number of a module's second function, as in "fc_weight1"."""
    return re.sub(r"(?<=_weight)\d+$|(?<=_bias)\d+$", "", weight)


def shared_module(first: str, second: str) -> str | None:
    """The module that holds two layers: "block_0" for "block_0_qkv" and "block_0_out"."""
    match = re.match(r"(.+)[._/].*\n\1[._/]", f"{first}.\n{second}.")
    return match[1] if match else None


@functools.lru_cache(64)
def layer_of_weight(weight: str) -> str | None:
    """The layer in a name such as "fc1.weight" or "conv10_w_0"; None if it has no such form."""
    match = _WEIGHT.fullmatch(weight)
    return match[1] if match else weight.rpartition(".")[0] or None


@functools.cache
def _relax_operators() -> dict[str, str]:
    full = (name for name in tvm.ir.Op.list_op_names() if name.startswith("relax."))
    return {short: short for short in (name.rpartition(".")[2] for name in full)} | _KERNEL_NAMES


@functools.lru_cache(4096)
def heaviness(operator: str | None) -> int:
    if operator is None:
        return -1
    return next((n for n, names in _CLASSES.items() if re.fullmatch(names, operator)), ELEMENTWISE)


def _operator_named(words: str) -> str | None:
    known = _relax_operators()
    return known.get(words) or known.get(words.rstrip("0123456789"))


@functools.lru_cache(4096)
def kernel_operator(kernel: str) -> str | None:
    """The heaviest operator in a name that TVM gave, such as "fused_conv2d3_add_relu"."""
    if not kernel.startswith("fused_"):
        return _operator_named(kernel.removeprefix("tir_"))
    words, found = kernel.split("_")[1:], []
    while words:
        prefixes = ((n, _operator_named("_".join(words[:n]))) for n in range(len(words), 0, -1))
        length, operator = next((prefix for prefix in prefixes if prefix[1]), (1, None))
        found.append(operator)
        del words[:length]
    return max(found, key=heaviness, default=None)


def operator_of(value: Any) -> str | None:
    """A Relax operator's short name, or a function's own name; None unless it is a call."""
    name = name_of(called(value))
    return name and callee_operator(name)


@functools.lru_cache(4096)
def callee_operator(name: str) -> str:
    return name.rpartition(".")[2] if name.startswith("relax.") else kernel_operator(name) or name
