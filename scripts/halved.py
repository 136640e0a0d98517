"""MiniLM with its weights rounded to f16, so that they travel in under half the bytes."""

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


def squeeze(file: Path, to: Path) -> None:
    """Stores each word of `file` as an f16, and lists the few that are not one. Loses nothing."""
    words = np.frombuffer(file.read_bytes(), np.uint32)
    with np.errstate(all="ignore"):
        halves = words.view(np.float32).astype(np.float16)
        (places,) = np.nonzero(halves.astype(np.float32).view(np.uint32) != words)
    # The high bytes compress far better on their own.
    planes = np.ascontiguousarray(halves.view(np.uint8).reshape(-1, 2).T)
    np.savez_compressed(to, planes=planes, places=places, others=words[places])


def widen(file: Path, to: Path) -> None:
    """Undoes `squeeze`."""
    with np.load(file) as parts:
        halves = np.ascontiguousarray(parts["planes"].T).view(np.float16).ravel()
        words = halves.astype(np.float32).view(np.uint32)
        words[parts["places"]] = parts["others"]
    words.tofile(to)


def hollow(module: Path, weights: Path, tensors: Iterable[bytes], to: Path) -> None:
    """Stores `module` without those of the `tensors` that `weights` has too. Loses nothing."""
    rest, lender, loans = bytearray(module.read_bytes()), weights.read_bytes(), []
    for tensor in tensors:
        if (here := rest.find(tensor)) >= 0 and (there := lender.find(tensor)) >= 0:
            loans.append((here, there, len(tensor)))
    for here, _, length in loans:
        rest[here : here + length] = bytes(length)
    np.savez_compressed(to, rest=np.frombuffer(rest, np.uint8), loans=loans, lender=weights.name)


def refill(file: Path, folder: Path, to: Path) -> None:
    """Undoes `hollow`, with the weights that are in `folder`."""
    with np.load(file) as parts:
        module, lender = parts["rest"], np.fromfile(folder / str(parts["lender"]), np.uint8)
        for here, there, length in parts["loans"]:
            module[here : here + length] = lender[there : there + length]
    module.tofile(to)
