"""Helpers for the native extension's uses of numpy that DLPack does not cover."""

import importlib
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_FROM_ML_DTYPES = ("bfloat16", "float8_")


def dtype_of(dtype: DTypeLike) -> np.dtype[Any]:
    if isinstance(dtype, str) and dtype.startswith(_FROM_ML_DTYPES):
        try:
            importlib.import_module("ml_dtypes")  # The import registers the type with numpy.
        except ImportError:
            raise TypeError(f"numpy has no built-in {dtype} type: pip install ml_dtypes") from None
    return np.dtype(dtype)


def exportable(source: NDArray[Any] | np.generic) -> NDArray[Any]:
    """Returns an array with the same bits that numpy can export. A copy is marked read-only."""
    array = np.asarray(source, source.dtype.newbyteorder("="), order="C")
    if array is not source:
        array = array.view()
        array.flags.writeable = False
    return array.view(f"u{array.itemsize}") if array.itemsize <= 8 else array
