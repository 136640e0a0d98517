"""Compiles models with the IREE compiler that is installed in this Python environment."""

import operator
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from . import _native
from ._arguments import File, as_list, existing_path, open_device
from ._native import Device


def compile(
    source: File,
    device: str | Device | None = None,
    flags: Sequence[str] = (),
    *,
    target: str | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    weights: File | None = None,
    kernels: Literal["trunnion", "iree"] = "trunnion",
    precision: Literal["model", "tf32", "f16"] = "model",
) -> bytes:
    """Compiles an ONNX or MLIR file. Returns the module, to pass to `load` or save as a `.vmfb`.

    This needs IREE's compiler: `pip install 'trunnion[compile]'`. Each of the compiler's warnings
    is issued as a `UserWarning`.

    Args:
        source: A file whose name ends in `.onnx`, or one that `iree-compile` reads.
        device: The device to compile for. The default is the best one that is present.
        flags: Extra flags for `iree-compile`. A flag replaces trunnion's flag of the same name.
        target: A processor to compile for in place of a device. It need not be present: `"cpu"`,
            `"cpu:x86-64-v3"`, `"cuda:sm_90"`, `"hip:gfx942"`, `"vulkan"` and so on.
        shapes: Fixed shapes for an ONNX model's inputs, by name. A named dimension gets the same
            size in the other inputs that have it.
        weights: A `.safetensors` file to save an ONNX model's weights in, instead of the module.
            Pass it to `load` as `parameters={"model": weights}`.
        kernels: Who generates the kernels of an ONNX model.
        precision: The precision in which tensor cores may multiply an ONNX model's float32 values.
    """
    if device is not None and target is not None:
        raise ValueError("pass either a device or a target, not both")
    module, messages = _native.compile(
        existing_path(source),
        None if device is None else open_device(device),
        as_list(flags),
        target,
        [(name, _sizes(name, shape)) for name, shape in (shapes or {}).items()],
        None if weights is None else os.fspath(weights),
        kernels,
        precision,
        _compiler_directory(),
    )
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return module


def _sizes(name: str, shape: Sequence[int]) -> list[int]:
    try:
        sizes = [operator.index(size) for size in shape]
    except TypeError:
        raise TypeError(f"the shape of {name!r} must be integers, not {shape!r}") from None
    if not all(0 <= size < 2**63 for size in sizes):
        raise ValueError(f"the shape of {name!r} has a negative or huge size: {shape!r}")
    return sizes


def _compiler_directory() -> Path | None:
    """Returns where pip installed `iree-compile`. Only an activated environment has it on PATH."""
    from importlib import metadata  # Slow to import.

    try:
        files = metadata.files("iree-base-compiler") or []
    except metadata.PackageNotFoundError:
        return None
    scripts = (Path(file.locate()) for file in files if file.match("bin/iree-compile"))
    return next((script.parent for script in scripts if script.exists()), None)
