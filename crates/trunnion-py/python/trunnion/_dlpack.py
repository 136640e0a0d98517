"""Requests a DLPack capsule for another library's GPU array."""

import sys
from typing import Any


def export_from_gpu(array: Any, index: int, request: dict[str, Any]) -> object:
    """Calls `array.__dlpack__` while the array's GPU is the current one.

    A library orders the stream of its current GPU before trunnion's stream. So for an array on
    another GPU, CuPy would order the wrong stream, and PyTorch would raise an error.
    """
    cupy = sys.modules.get("cupy")
    torch = sys.modules.get("torch")
    if cupy and isinstance(array, cupy.ndarray):
        with array.device:
            return array.__dlpack__(**request)
    if torch and torch.cuda.is_initialized() and torch.cuda.current_device() != index:
        with torch.cuda.device(index):
            return array.__dlpack__(**request)
    return array.__dlpack__(**request)
