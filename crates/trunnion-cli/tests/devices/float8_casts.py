"""Writes a model that casts to each 8-bit float type and back, its input, and its result."""

import numpy as np
import onnx
from onnx import TensorProto, helper

KINDS = [
    TensorProto.FLOAT8E4M3FN,
    TensorProto.FLOAT8E4M3FNUZ,
    TensorProto.FLOAT8E5M2,
    TensorProto.FLOAT8E5M2FNUZ,
]

x = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
np.save("x.npy", x)
rounded = [x.astype(helper.tensor_dtype_to_np_dtype(kind)).astype(np.float32) for kind in KINDS]
np.save("expected.npy", np.concatenate(rounded))

nodes = [
    *(helper.make_node("Cast", ["x"], [f"narrow{kind}"], to=kind, saturate=0) for kind in KINDS),
    *(
        helper.make_node("Cast", [f"narrow{kind}"], [f"wide{kind}"], to=TensorProto.FLOAT)
        for kind in KINDS
    ),
    helper.make_node("Concat", [f"wide{kind}" for kind in KINDS], ["y"], axis=0),
]
graph = helper.make_graph(
    nodes,
    "casts",
    [helper.make_tensor_value_info("x", TensorProto.FLOAT, [len(x)])],
    [helper.make_tensor_value_info("y", TensorProto.FLOAT, [len(x) * len(KINDS)])],
)
onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), "m.onnx")
