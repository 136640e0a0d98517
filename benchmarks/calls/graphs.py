"""ONNX graphs that read their weights from the workloads' own files, for onnxruntime.

Such a graph is only a few kilobytes, so a pack can include it. It is stored next to the weights.
"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from workloads import decode
from workloads.workload import Array, Shape

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto, TensorProto

OPSET, IR_VERSION = 17, 8
# onnxruntime wants the small constants that shapes depend on inside the graph.
SMALLEST_EXTERNAL_BYTES = 1024


def map_safetensors(safetensors: Path) -> dict[str, "np.memmap[Any, Any]"]:
    with safetensors.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = file.tell()
    return {
        name: np.memmap(safetensors, "f4", "r", data + at["data_offsets"][0], tuple(at["shape"]))
        for name, at in header.items()
    }


def decode_layers(weights: Path) -> list[dict[str, Array]]:
    arrays = map_safetensors(weights)
    return [{name: arrays[f"{name}{i}"] for name in decode.SHAPES} for i in range(decode.LAYERS)]


def set_external_data(tensor: "TensorProto", file: Path, offset: int, length: int) -> None:
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": file.name, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))


def with_external_weights(model: "ModelProto", weights: Path) -> "ModelProto":
    """Makes `model` read each large tensor from `weights`, if that file has the same bytes."""
    data = weights.read_bytes()
    for tensor in model.graph.initializer:
        raw = tensor.raw_data
        if len(raw) >= SMALLEST_EXTERNAL_BYTES and (offset := data.find(raw)) >= 0:
            set_external_data(tensor, weights, offset, len(raw))
    return model


class Builder:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []

    def __call__(self, operator: str, *inputs: str, **attributes: Any) -> str:
        from onnx import helper

        name = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def reshape(self, x: str, *shape: int) -> str:
        from onnx import numpy_helper

        sizes = self("Constant", value=numpy_helper.from_array(np.array(shape, np.int64)))
        return self("Reshape", x, sizes)

    def model(self, input_shape: Shape, output_shape: Shape, weights: Path) -> "ModelProto":
        """A model from the input `x` to the last node. Its initializers are those in `weights`."""
        from onnx import TensorProto, helper

        tensors = []
        for name, array in map_safetensors(weights).items():
            tensors.append(TensorProto(name=name, dims=array.shape, data_type=TensorProto.FLOAT))
            set_external_data(tensors[-1], weights, array.offset, array.nbytes)
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, input_shape)
        y = helper.make_tensor_value_info(self.nodes[-1].output[0], TensorProto.FLOAT, output_shape)
        graph = helper.make_graph(self.nodes, "main", [x], [y], tensors)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def decode_graph(weights: Path) -> "ModelProto":
    node = Builder()

    def norm(x: str) -> str:
        return node("Div", x, node("Sqrt", node("ReduceMean", node("Mul", x, x))))

    def project(matrix: str, x: str) -> str:
        return node("Gemm", x, matrix, transB=1)

    x = node.reshape("x", 1, decode.WIDTH)
    for i in range(decode.LAYERS):
        q = node.reshape(project(f"q{i}", norm(x)), decode.HEADS, decode.HEAD, 1)
        mixed = node("MatMul", f"v{i}", node("Softmax", node("MatMul", f"k{i}", q), axis=1))
        x = node("Add", x, project(f"o{i}", node.reshape(mixed, 1, decode.WIDTH)))
        h = norm(x)
        gate = project(f"gate{i}", h)
        gated = node("Mul", node("Mul", gate, node("Sigmoid", gate)), project(f"up{i}", h))
        x = node("Add", x, project(f"down{i}", gated))
    node.reshape(x, decode.WIDTH)
    return node.model((decode.WIDTH,), (decode.WIDTH,), weights)
