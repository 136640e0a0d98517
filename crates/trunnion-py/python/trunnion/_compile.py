"""Compiles models with the IREE compiler that is installed in this Python environment."""

import contextlib
import importlib.util
import operator
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

from . import _native
from ._arguments import File, as_list, existing_path, open_device
from ._native import Device

if TYPE_CHECKING:
    import torch

Shapes: TypeAlias = Mapping[str, Sequence[int]]
Kernels: TypeAlias = Literal["trunnion", "iree"]
Precision: TypeAlias = Literal["model", "tf32", "f16"]
DynamicAxes: TypeAlias = Mapping[str, Mapping[int, str]]


def compile(
    source: "File | torch.nn.Module",
    device: str | Device | None = None,
    flags: Sequence[str] = (),
    *,
    target: str | None = None,
    shapes: Shapes | None = None,
    weights: File | None = None,
    kernels: Kernels = "trunnion",
    precision: Precision = "model",
    example_inputs: object = None,
    dynamic_axes: DynamicAxes | None = None,
) -> bytes:
    """Compiles a model. Returns the module, to pass to `load` or to save as a `.vmfb` file.

    This needs IREE's compiler: `pip install 'trunnion[compile]'`. Each of the compiler's warnings
    is issued as a `UserWarning`.

    Args:
        source: A file whose name ends in `.onnx`, a file that `iree-compile` reads, or a
            `torch.nn.Module`, which is exported to ONNX in evaluation mode.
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
        example_inputs: The arguments of a PyTorch module's `forward`: one tensor, a tuple, or a
            dict of keyword arguments. The inputs are named after those arguments.
        dynamic_axes: The dimensions of a PyTorch module's inputs that may vary, with a name for
            each: `{"ids": {0: "batch", 1: "tokens"}}`. The others keep the examples' sizes.
    """
    if device is not None and target is not None:
        raise ValueError("pass either a device or a target, not both")
    opened = None if device is None else open_device(device)
    compiler = new_compiler(opened, as_list(flags), target, shapes, weights, kernels, precision)
    with _as_file(source, example_inputs, dynamic_axes) as path:
        module, messages = _native.compile(path, compiler)
    issue_warnings(messages, stacklevel=2)
    return module


def _as_file(
    source: "File | torch.nn.Module", example_inputs: object, dynamic_axes: DynamicAxes | None
) -> contextlib.AbstractContextManager[str]:
    # A caller who has a PyTorch module has imported PyTorch.
    pytorch = sys.modules.get("torch")
    if pytorch and isinstance(source, pytorch.nn.Module):
        from ._torch_export import exported

        return exported(source, example_inputs, dynamic_axes or {})
    if example_inputs is not None or dynamic_axes is not None:
        raise ValueError("example_inputs and dynamic_axes apply only to a torch.nn.Module")
    return contextlib.nullcontext(existing_path(source))


def new_compiler(
    device: Device | None,
    flags: Sequence[str] = (),
    target: str | None = None,
    shapes: Shapes | None = None,
    weights: File | None = None,
    kernels: Kernels = "trunnion",
    precision: Precision = "model",
) -> _native.Compiler:
    """Converts the arguments of `compile`."""
    sizes = [(name, _sizes(name, shape)) for name, shape in (shapes or {}).items()]
    path = None if weights is None else os.fspath(weights)
    directory = _compiler_directory()
    return _native.Compiler(device, flags, target, sizes, path, kernels, precision, directory)


def issue_warnings(messages: Sequence[str], stacklevel: int) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=stacklevel + 1)


def _sizes(name: str, shape: Sequence[int]) -> list[int]:
    try:
        sizes = [operator.index(size) for size in shape]
    except TypeError:
        raise TypeError(f"the shape of {name!r} must be integers, not {shape!r}") from None
    if not all(0 <= size < 2**63 for size in sizes):
        raise ValueError(f"the shape of {name!r} has a negative or huge size: {shape!r}")
    return sizes


def _compiler_directory() -> Path | None:
    """Returns where this environment has `iree-compile`. Only an activated one has it on PATH."""
    # Importing `iree.compiler`, or reading its list of files, takes longer than a cached load.
    spec = importlib.util.find_spec("iree")
    roots = (spec and spec.submodule_search_locations) or []
    # pip's wrapper scripts search these directories, in this order.
    overrides = [Path(it) for it in os.environ.get("IREE_TOOL_PATH", "").split(os.pathsep) if it]
    directories = overrides + [Path(root, "compiler", "_mlir_libs") for root in roots]
    return next((it for it in directories if (it / "iree-compile").is_file()), None)
