"""The backend of `torch.compile(module, backend="trunnion")`, for inference.

PyTorch passes a module's weights to each call, and reuses one graph for other instances of the
module's class. So the weights must remain inputs, and cannot be constants of the compiled model.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ._model import Model, load
from ._torch_export import to_onnx


def backend(graph: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    """Returns a function that computes `graph`. `pyproject.toml` registers this with PyTorch."""
    return _CompiledGraph(graph).call


class _CompiledGraph:
    """Compiles a graph on its first call, because PyTorch cannot export while it compiles."""

    def __init__(self, graph: torch.fx.GraphModule) -> None:
        self.graph = graph
        placeholders = graph.graph.find_nodes(op="placeholder")
        traced = [node.meta["example_value"] for node in placeholders]
        # PyTorch passes a dynamic float, such as an `eps`, in a tensor. ONNX needs a constant.
        self.boxed = [at for at, node in enumerate(placeholders) if _is_only_unboxed(node)]
        self.tensors = [
            at
            for at, value in enumerate(traced)
            if isinstance(value, torch.Tensor) and at not in self.boxed
        ]
        self.dynamic_axes = [
            [axis for axis, size in enumerate(traced[at].shape) if isinstance(size, torch.SymInt)]
            for at in self.tensors
        ]
        sizes = {
            str(traced[at].shape[axis]): (at, axis)
            for at, axes in zip(self.tensors, self.dynamic_axes, strict=True)
            for axis in axes
        }
        # PyTorch passes each dynamic size as an integer too. Other numbers become constants.
        numbers = [at for at in range(len(traced)) if at not in self.tensors]
        self.sizes = {at: sizes[str(traced[at])] for at in numbers if str(traced[at]) in sizes}
        self.constants = [at for at in numbers if at not in self.sizes]
        (output,) = graph.graph.find_nodes(op="output")
        self.traced_results = [node.meta["example_value"] for node in output.args[0]]
        self.models: dict[tuple[Any, ...], list[tuple[Model, list[tuple[int, int, int]]]]] = {}

    def call(self, *args: Any) -> list[Any]:
        tensors = [args[at].detach() for at in self.tensors]
        values = [value.item() if at in self.boxed else value for at, value in enumerate(args)]
        results = self.model_for(values, tensors)(*tensors)
        results = results if isinstance(results, tuple) else [results]
        learned = [args[at] for at in self.tensors if args[at].requires_grad]
        outputs = []
        for result, traced in zip(results, self.traced_results, strict=True):
            output = torch.from_dlpack(result)
            if not isinstance(traced, torch.Tensor):
                outputs.append(output.item())
                continue
            output = output.to(traced.device)
            if traced.requires_grad and torch.is_grad_enabled():
                output = _NoGradient.apply(lambda output=output: output, *learned)
            outputs.append(output)
        return outputs

    def model_for(self, args: Sequence[Any], tensors: Sequence[torch.Tensor]) -> Model:
        """The exporter may fix a size that PyTorch left dynamic. Another size needs a new model."""
        variants = self.models.setdefault(tuple(args[at] for at in self.constants), [])
        for model, fixed in variants:
            if all(tensors[index].shape[axis] == size for index, axis, size in fixed):
                return model
        model = self.compile(args, tensors)
        fixed = [
            (index, axis, size)
            for index, (port, axes) in enumerate(zip(model.inputs, self.dynamic_axes, strict=True))
            for axis, size in enumerate(port.shape or ())
            if axis in axes and isinstance(size, int)
        ]
        variants.append((model, fixed))
        return model

    def compile(self, args: Sequence[Any], tensors: Sequence[torch.Tensor]) -> Model:
        def forward(*inputs: torch.Tensor) -> Any:
            values = dict(enumerate(args)) | dict(zip(self.tensors, inputs, strict=True))
            values |= {at: values[tensor].shape[axis] for at, (tensor, axis) in self.sizes.items()}
            values |= {at: _Box(args[at]) for at in self.boxed}
            return self.graph(*values.values())

        shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in self.dynamic_axes)
        dynamic_shapes = (shapes,) if any(shapes) else None
        gpu = next((tensor.device for tensor in tensors if tensor.is_cuda), None)
        device = "cpu" if gpu is None else f"{'hip' if torch.version.hip else 'cuda'}:{gpu.index}"
        with to_onnx(_Function(forward).eval(), tuple(tensors), {}, dynamic_shapes) as path:
            return load(path, device)


def _is_only_unboxed(node: torch.fx.Node) -> bool:
    return {(user.op, user.target) for user in node.users} == {("call_method", "item")}


class _Box:
    """Takes the place of a tensor that a graph only converts to a number."""

    def __init__(self, number: float) -> None:
        self.number = number

    def item(self) -> float:
        return self.number


class _Function(torch.nn.Module):  # type: ignore[misc]
    """A function as a module, because the exporter takes only modules."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(*inputs)


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Makes `backward` fail. A detached result would silently leave weights without gradients."""

    # A tensor that is passed in and returned would count as a view, which cannot be updated in
    # place. So the result is passed as a function.
    @staticmethod
    def forward(context: Any, result: Callable[[], torch.Tensor], *learned: torch.Tensor) -> Any:
        return result()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> None:
        raise RuntimeError("the trunnion backend is for inference, and computes no gradients")
