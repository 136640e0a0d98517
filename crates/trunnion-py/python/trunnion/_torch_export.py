"""Exports PyTorch modules to temporary ONNX files."""

import contextlib
import inspect
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_map

from ._compile import DynamicAxes


@contextlib.contextmanager
def exported(module: torch.nn.Module, examples: object, axes: DynamicAxes) -> Iterator[str]:
    """Yields the path of `module` in evaluation mode. The arguments are those of `compile`."""
    if examples is None:
        raise TypeError("a torch.nn.Module needs example_inputs, such as example_inputs=(x,)")
    kwargs = dict(examples) if isinstance(examples, Mapping) else {}
    args = tuple(examples) if isinstance(examples, tuple | list) else () if kwargs else (examples,)
    bound = inspect.signature(module.forward).bind(*args, **kwargs)
    # PyTorch matches `dynamic_shapes` with the arguments by their order in the signature.
    args, kwargs = bound.args, bound.kwargs
    names = list(bound.arguments)[: len(args)] + list(kwargs)
    values = dict(zip(names, [*args, *kwargs.values()], strict=False))
    for name, dynamic in axes.items():
        if not isinstance(values.get(name), torch.Tensor):
            tensors = [key for key, value in values.items() if isinstance(value, torch.Tensor)]
            raise ValueError(f"dynamic_axes names {name!r}, but the input tensors are {tensors}")
        rank = values[name].dim()
        if not isinstance(dynamic, Mapping) or not all(axis in range(rank) for axis in dynamic):
            raise ValueError(
                f"dynamic_axes[{name!r}] must map axes below {rank} to names, as in {{0: 'batch'}}"
            )
    shapes = {name: dict(axes.get(name, {})) or _static(values[name]) for name in names}
    modes = [(each, each.training) for each in module.modules()]
    with contextlib.ExitStack() as stack:
        try:
            path = stack.enter_context(
                to_onnx(module.eval(), args, kwargs, shapes if axes else None)
            )
        finally:
            for each, was_training in modes:
                each.training = was_training
        yield path


def _static(example: object) -> object:
    """Returns `dynamic_shapes` for an input without dynamic axes, which must have its structure."""
    return tree_map(lambda leaf: {} if isinstance(leaf, torch.Tensor) else None, example)


@contextlib.contextmanager
def to_onnx(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> Iterator[str]:
    """Runs PyTorch's exporter, and yields the path of its model."""
    with torch.no_grad(), warnings.catch_warnings():
        # The exporter warns when two inputs share an axis's name, which is the usual case.
        warnings.filterwarnings("ignore", r"# The axis name: (\S+) .* another axis: \1\.")
        program = torch.onnx.export(
            module, args, kwargs=kwargs, dynamic_shapes=dynamic_shapes, dynamo=True, verbose=False
        )
    signature = program.exported_program.graph_signature
    written = [*signature.user_inputs_to_mutate.values(), *signature.buffers_to_mutate.values()]
    if written:
        raise ValueError(
            f"the module updates {', '.join(written)} in place, which an ONNX model cannot do; "
            "use evaluation mode, and return new values instead"
        )
    with tempfile.TemporaryDirectory(prefix="trunnion-") as directory:
        path = os.path.join(directory, "module.onnx")
        program.save(path, external_data=True)
        del program
        yield path
