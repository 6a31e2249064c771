"""Tells the user's names from generated ones, and a layer from the name of its weight."""

import functools
import re

_GENERATED = re.compile(r"(lv|gv|alloc|storage|param|shape_heap|)[\d_]*|.*_tuple|lv\d*_.*")
_WEIGHT = re.compile(r"(.+?)[._/](weights?|bias(es)?|kernel|gamma|beta|scale|[wbs])(_\d+|:0)?")


def chosen(name: str) -> str | None:
    """The name, unless TVM made it up."""
    return None if _GENERATED.fullmatch(name) else name


def unnumbered(weight: str) -> str:
    """A module's second function has "fc_weight1" where its first has "fc_weight"."""
    return re.sub(r"(?<=_weight)\d+$|(?<=_bias)\d+$", "", weight)


def shared_module(first: str, second: str) -> str | None:
    """The module that holds two layers: "block_0" for "block_0_qkv" and "block_0_out"."""
    match = re.match(r"(.+)[._/].*\n\1[._/]", f"{first}.\n{second}.")
    return match[1] if match else None


@functools.lru_cache(64)
def owner(weight: str) -> str | None:
    """The layer in a name such as "fc1.weight" or "conv10_w_0"; None if it has no such form."""
    match = _WEIGHT.fullmatch(weight)
    return match[1] if match else weight.rpartition(".")[0] or None
