"""Converts between NumPy arrays and NfTensors. Imported only by calls that use arrays."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ._job import to_c_string
from ._library import Tensor, Tensors
from .errors import UnsupportedError, UsageError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

_DTYPES = {
    "bool": np.dtype(bool),
    "c64": np.dtype(np.complex64),
    "c128": np.dtype(np.complex128),
    **{
        f"{kind}{8 * size}": np.dtype(f"{kind}{size}")
        for kind, sizes in (("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)), ("f", (2, 4, 8)))
        for size in sizes
    },
}
_TYPES = {dtype: name for name, dtype in _DTYPES.items()}


def to_tensors(arrays: Mapping[str, ArrayLike]) -> Any:
    items, retained_arrays = (Tensor * len(arrays))(), []
    for i, (name, value) in enumerate(arrays.items()):
        array = np.asarray(value)
        array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        if array.dtype not in _TYPES:
            raise UsageError(f'"{name}": netfold takes no arrays of {array.dtype}')
        retained_arrays.append(array)
        shape = (ctypes.c_int64 * array.ndim)(*array.shape)
        type_name = _TYPES[array.dtype].encode()
        items[i] = Tensor(to_c_string(name), type_name, array.ndim, shape, array.ctypes.data)
    tensors = Tensors(items, len(items))
    tensors.arrays = retained_arrays
    return tensors


def to_arrays(tensors: Any) -> dict[str, NDArray[Any]]:
    arrays = {}
    for tensor in tensors.items[: tensors.count]:
        name, type_name = tensor.name.decode(errors="surrogateescape"), tensor.type.decode()
        if type_name not in _DTYPES:
            raise UnsupportedError(f'"{name}": NumPy has no type for {type_name}')
        array = arrays[name] = np.empty(tensor.shape[: tensor.rank], _DTYPES[type_name])
        ctypes.memmove(array.ctypes.data, tensor.data, array.nbytes)
    return arrays
