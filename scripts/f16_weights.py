"""Shrinks MiniLM for a pack: rounds its weights to f16, and stores them only once."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from workloads import minilm

if TYPE_CHECKING:
    from onnx import ModelProto


def rounded_minilm() -> "ModelProto":
    from onnx import TensorProto, numpy_helper

    model = minilm.published()
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            rounded = numpy_helper.to_array(tensor).astype(np.float16).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))
    return model


def compress(file: Path, to: Path) -> None:
    """Stores each 32-bit word as an f16, and separately the few words that f16 cannot represent."""
    words = np.frombuffer(file.read_bytes(), np.uint32)
    with np.errstate(all="ignore"):
        halves = words.view(np.float32).astype(np.float16)
        (indices,) = np.nonzero(halves.astype(np.float32).view(np.uint32) != words)
    # The high bytes compress far better on their own.
    planes = np.ascontiguousarray(halves.view(np.uint8).reshape(-1, 2).T)
    np.savez_compressed(to, planes=planes, indices=indices, others=words[indices])


def decompress(file: Path, to: Path) -> None:
    """Undoes `compress`."""
    with np.load(file) as parts:
        halves = np.ascontiguousarray(parts["planes"].T).view(np.float16).ravel()
        words = halves.astype(np.float32).view(np.uint32)
        words[parts["indices"]] = parts["others"]
    words.tofile(to)


def strip_weights(module: Path, weights: Path, tensors: Iterable[bytes], to: Path) -> None:
    """Stores `module` with each of `tensors` replaced by a reference to its copy in `weights`."""
    rest = bytearray(module.read_bytes())
    weight_bytes = weights.read_bytes()
    references = []
    for tensor in tensors:
        in_module = rest.find(tensor)
        if in_module >= 0 and (in_weights := weight_bytes.find(tensor)) >= 0:
            references.append((in_module, in_weights, len(tensor)))
    for in_module, _, length in references:
        rest[in_module : in_module + length] = bytes(length)
    np.savez_compressed(
        to, rest=np.frombuffer(rest, np.uint8), references=references, weights=weights.name
    )


def restore_weights(file: Path, directory: Path, to: Path) -> None:
    """Undoes `strip_weights`, with the weights that are in `directory`."""
    with np.load(file) as parts:
        module = parts["rest"]
        weights = np.fromfile(directory / str(parts["weights"]), np.uint8)
        for in_module, in_weights, length in parts["references"]:
            module[in_module : in_module + length] = weights[in_weights : in_weights + length]
    module.tofile(to)
