"""Moves tensors and their types between torch and NumPy."""

from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray

from ..builder.refusals import UnsupportedError

_DTYPES = {
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64"),
}


def type_name(dtype: Any) -> str:
    """TVM's name for one of torch's types."""
    if (name := str(dtype).removeprefix("torch.")) not in _DTYPES:
        raise UnsupportedError(f"the type {name} is not supported")
    return name


def to_array(value: Any) -> NDArray[Any]:
    """A tensor or a number as an array, which may share its memory."""
    if not isinstance(value, torch.Tensor):
        return np.asarray(value, np.int64 if type(value) is int else None)
    if value.is_meta:
        raise UnsupportedError("its weight is on the meta device, so has no values")
    tensor = value.detach().cpu().to_dense()
    if type_name(tensor.dtype) != "bfloat16":
        return tensor.numpy()  # type: ignore[no-any-return]
    return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)  # type: ignore[no-any-return]


def to_tensor(array: NDArray[Any]) -> Any:
    """A tensor with a copy of the array."""
    copy = np.array(array, order="C")
    if copy.dtype != ml_dtypes.bfloat16:
        return torch.from_numpy(copy)
    return torch.from_numpy(copy.view(np.int16)).view(torch.bfloat16)
