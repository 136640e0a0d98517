"""Turns a generator and a seed into a case, with expected results from onnxruntime."""

import random
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnx.reference import ReferenceEvaluator

from .batches import Call, Case
from .generators import GENERATORS
from .generators.graph import Graph, Values, to_model
from .tensors import Array

# Up to the newest opset that the pinned onnxruntime loads. Exporters' usual opsets are repeated.
OPSETS = [*range(7, 29), 11, 13, 14, 17, 17, 18, 20, 21]

_VALUES = [Values.ORDINARY, Values.TIES, Values.EXTREME, Values.EMPTY, Values.BAD_INDEX]

# By the least precise float in a model: the relative tolerance, and the absolute one.
_TOLERANCES = {"float16": (1e-2, 2e-2), "float32": (1e-4, 1e-4), "float64": (1e-9, 1e-10)}
# Attributes are float32, and onnxruntime and ONNX's reference compute these in float32 too.
_FLOAT32_INSIDE = {"Erf", "Resize", "LRN", "Selu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu"}
_FLOAT32_INSIDE |= {
    f"{kind}Normalization" for kind in ("Batch", "Instance", "Group", "Layer", "RMS")
}

Feed = dict[str, Array]


def generate(name: str) -> Case | None:
    """The case `GENERATOR-SEED`, or None if no reference can run its model."""
    family, _, seed = name.rpartition("-")
    generator = GENERATORS[family]
    # The cases of one seed share an opset where they can, so that they merge into batches.
    opset = max(random.Random(int(seed)).choice(OPSETS), generator.first_opset)
    kinds = [kind for kind in _VALUES if kind is not Values.EXTREME or generator.takes_extremes]
    graphs = [Graph(name, opset, kind, call) for call, kind in enumerate(kinds)]
    outputs, *_ = map(generator.build, graphs)
    model = to_model(graphs, [outputs] if isinstance(outputs, str) else outputs)
    references = _References(model)
    calls = [references.call(g) for g in graphs if g.values is not Values.BAD_INDEX]
    valid = [call for call in calls if call]
    if not valid:
        return None
    _declare_outputs(model, valid)
    rtol, atol = _tolerances(family, valid[0])
    case = Case(name, model.SerializeToString(), valid, rtol, max(atol, generator.tolerance))
    if not (calls[0] and calls[0].reference == "onnxruntime"):
        return case
    suspects = [graphs[-1].inputs, *_mismatched(model, graphs[0])]
    invalid = [feed for feed in suspects if references.rejects(feed)]
    return replace(case, invalid_inputs=[list(feed.values()) for feed in invalid[:3]])


def _declare_outputs(model: onnx.ModelProto, calls: list[Call]) -> None:
    """Keeps each inferred size that the results confirm, and declares the others as unknown."""
    for index, output in enumerate(model.graph.output):
        results = [call.outputs[index] for call in calls]
        inferred = output.type.tensor_type.shape.dim
        shape: list[int | None] = [None] * results[0].ndim
        for axis, size in enumerate(inferred[: len(shape)]):
            if size.HasField("dim_value") and all(y.shape[axis] == size.dim_value for y in results):
                shape[axis] = size.dim_value
        element = helper.np_dtype_to_tensor_dtype(results[0].dtype)
        output.type.CopyFrom(helper.make_tensor_type_proto(element, shape))


def _tolerances(family: str, call: Call) -> tuple[float, float]:
    present = {array.dtype.name for array in call.inputs + call.outputs}
    if family in _FLOAT32_INSIDE:
        present.add("float32")
    return next((limits for name, limits in _TOLERANCES.items() if name in present), (0, 0))


def _mismatched(model: onnx.ModelProto, graph: Graph) -> Iterator[Feed]:
    """The graph's inputs, with one dynamic dimension of one input made longer."""
    dynamic_axes = [
        (port.name, axis)
        for port in model.graph.input
        for axis, size in enumerate(port.type.tensor_type.shape.dim)
        if not size.HasField("dim_value")
    ]
    for name, axis in graph.choices.sample(dynamic_axes, min(len(dynamic_axes), 4)):
        array = graph.inputs[name]
        if array.size:
            positions = range(array.shape[axis] + graph.pick(1, 9))
            yield graph.inputs | {name: array.take(positions, axis, mode="wrap")}


class _References:
    """onnxruntime, and ONNX's reference evaluator as a second opinion."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self.session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        except Exception:
            # onnxruntime lacks kernels for many element types.
            self.session = None

    def onnxruntime(self, feed: Feed) -> list[Array] | None:
        try:
            return list(self.session.run(None, feed)) if self.session else None
        except Exception:
            return None

    def rejects(self, feed: Feed) -> bool:
        """Whether onnxruntime finds the inputs invalid, and does not merely lack a kernel."""
        try:
            self.session.run(None, feed)
        except Exception as error:
            return not re.search("only supports|NOT_IMPLEMENTED", str(error))
        return False

    def evaluator(self, feed: Feed) -> list[Array] | None:
        # Below opset 13 the evaluator ignores the older meanings of some operators.
        if not self.session and self.model.opset_import[0].version < 13:
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                return [np.asarray(y) for y in ReferenceEvaluator(self.model).run(None, feed)]
        except Exception:
            return None

    def call(self, graph: Graph) -> Call | None:
        """None if the inputs are invalid, or if no reference can run them."""
        inputs = list(graph.inputs.values())
        if not self.session:
            outputs = self.evaluator(graph.inputs)
            declared = [port.type.tensor_type.elem_type for port in self.model.graph.output]
            types = [helper.np_dtype_to_tensor_dtype(y.dtype) for y in outputs or []]
            return (
                Call(inputs, outputs, None, "the evaluator")
                if outputs and types == declared
                else None
            )
        if (outputs := self.onnxruntime(graph.inputs)) is None:
            return None
        # onnxruntime's vector code is inconsistent about NaN, large integers and empty tensors.
        is_edge = graph.values is Values.EXTREME or not all(x.size for x in inputs)
        return Call(
            inputs, outputs, self.evaluator(graph.inputs) if is_edge else None, "onnxruntime"
        )
