"""The builder with which a generator creates a model and its inputs.

A generator runs once for each call of a case. Its choices (`Graph.pick` and the like) are the same
each time, and only dynamic sizes and the contents of arrays differ. The first run supplies the
model. So a choice must never depend on the value of a size.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..tensors import Array

T = TypeVar("T")
Shape = Sequence[int]

FLOATS = ["float32"] * 4 + ["float16", "float64"]
INTEGERS = [
    "int64",
    "int64",
    "int32",
    "int32",
    "int16",
    "int8",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]
TYPES = [*FLOATS, *FLOATS, *INTEGERS, "bool"]
# The start of the name of an operator in onnxruntime's own domain.
MICROSOFT = "com.microsoft."
_ONNX_NAMES = {"float32": "float", "float64": "double"}


class Values(Enum):
    """The kind of inputs that one call gets."""

    ORDINARY = "random values, and sizes above 1"
    TIES = "few distinct values, and sizes that may be 1"
    EXTREME = "NaN, infinities and the limits of integers"
    EMPTY = "sizes that may be 0"
    BAD_INDEX = "an index out of range"


class Dynamic(int):
    """The size that a named dimension has in one call."""

    name: str


@dataclass(frozen=True)
class Generator:
    build: Callable[["Graph"], str | list[str]]  # Returns the names of the outputs.
    first_opset: int
    takes_extremes: bool
    tolerance: float


GENERATORS: dict[str, Generator] = {}


def generates(
    *operators: str, since: int = 7, extremes: bool = True, tolerance: float = 0
) -> Callable[[Any], Any]:
    """Registers a function that takes a graph and one of these names.

    `extremes` is false where ONNX does not define the result for NaN, infinity or overflow.
    `tolerance` is an absolute one, for results that are less precise than their type.
    """

    def register(function: Any) -> Any:
        for name in operators:
            first = max(since, _first_opset(name))
            GENERATORS[name] = Generator(partial(function, op=name), first, extremes, tolerance)
        return function

    return register


def _first_opset(operator: str) -> int:
    opsets = range(1, onnx.defs.onnx_opset_version() + 1)
    return next((opset for opset in opsets if onnx.defs.has(operator, opset)), 0)


def onnx_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    def __init__(self, case: str, opset: int, values: Values, call: int) -> None:
        self.opset = opset
        self.values = values
        self.choices = random.Random(case)
        self.rng = np.random.default_rng([call, *case.encode()])
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: dict[str, Array] = {}
        self.shapes: dict[str, Shape] = {}
        self._dynamic_share = self.pick(0, 0, 0.5, 1)
        self._names = 0

    def name(self, stem: str) -> str:
        self._names += 1
        return f"{stem}{self._names}"

    def pick(self, *options: T) -> T:
        return self.choices.choice(options)

    def chance(self, probability: float = 0.5) -> bool:
        return self.choices.random() < probability

    def between(self, low: int, high: int) -> int:
        return self.choices.randint(low, high)

    def dtype(self, op: str, among: Sequence[str] = TYPES, parameter: int = 0) -> str:
        """An element type that the operator's `parameter`-th input takes at this opset."""
        allowed = onnx.defs.get_schema(op, self.opset).inputs[parameter].types
        return self.pick(*(t for t in among if f"tensor({_ONNX_NAMES.get(t, t)})" in allowed))

    def size(self, least: int = 0, most: int = 7) -> int:
        """The size of a dimension, which may be dynamic."""
        usual = range(min(max(least, 2), most), most + 1)
        if not self.chance(self._dynamic_share):
            return self.pick(*usual) if self.chance(0.85) else max(least, int(self.chance(0.85)))
        smallest = {Values.TIES: max(least, 1), Values.EMPTY: least}.get(self.values)
        is_small = smallest is not None and self.rng.random() < 0.4
        return self.dynamic(smallest or 0 if is_small else int(self.rng.choice(usual)))

    def dynamic(self, value: int) -> Dynamic:
        size = Dynamic(value)
        size.name = self.name("n")
        return size

    def shape(self, low: int = 0, high: int = 4, least: int = 0) -> list[int]:
        """A shape of `low` to `high` dimensions. One may be longer than a vector or a subgroup."""
        rank = self.between(low, high)
        long_axis = self.between(0, 3 * rank)
        return [self.size(least, 70 if axis == long_axis else 7) for axis in range(rank)]

    def broadcastable(self, shape: Shape) -> list[int]:
        """A shape that broadcasts to `shape`. Some dimensions are 1 only in some calls."""
        result = []
        for size in shape[self.pick(0, 0, self.between(0, len(shape))) :]:
            if self.chance(0.2):
                result.append(1)
            elif self.chance(self._dynamic_share / 2):
                result.append(self.dynamic(1 if self.rng.random() < 0.4 else size))
            else:
                result.append(size)
        return result

    def signed(self, axis: int, rank: int) -> int:
        """The axis, perhaps counted from the end, as opset 11 and later allow."""
        return axis - rank if self.opset >= 11 and self.chance() else axis

    def axes(self, rank: int, least: int = 1) -> list[int]:
        """Distinct axes in any order."""
        chosen = self.choices.sample(range(rank), self.between(min(least, rank), rank))
        return [self.signed(axis, rank) for axis in chosen]

    def array(self, dtype: str, shape: Shape, low: float = -4, high: float = 4) -> Array:
        """Values from `low` to `high`, or this call's extreme values among them."""
        if dtype == "bool":
            return np.asarray(self.rng.random(shape) < 0.5)
        is_float = dtype in FLOATS
        values = np.asarray(self.rng.uniform(max(low, 0) if dtype[0] == "u" else low, high, shape))
        if self.values is Values.TIES and is_float:
            values = np.clip(np.round(values * 2) / 2, low, high)
        result = np.array(values if is_float else np.round(values), dtype)
        if self.values is Values.EXTREME:
            extremes = self.rng.choice(_extremes(dtype), shape)
            result = np.where(self.rng.random(shape) < 0.3, extremes, result)
        return result

    def indices(self, shape: Shape, size: int, dtype: str = "int64") -> Array:
        return self.as_indices(self.rng.integers(0, max(size, 1), shape), size, dtype)

    def as_indices(self, positions: Any, size: int, dtype: str = "int64") -> Array:
        """Counts some positions from the end, and puts one out of range if this call needs it."""
        indices = np.array(positions, dtype)
        if self.opset >= 11:
            indices[self.rng.random(indices.shape) < 0.4] -= size
        if self.values is Values.BAD_INDEX and indices.size:
            limits = np.iinfo(dtype)
            # 2**32 is 0, which is in range, to code that keeps only 32 bits.
            bad = [size, -size - 1, limits.max, limits.min, min(2**32, limits.max)]
            indices.flat[self.rng.integers(indices.size)] = self.rng.choice(bad)
        return indices

    def input(self, array: Array, shape: Shape | None = None) -> str:
        """A run-time input. `shape` is the array's own, with the names of its dynamic sizes."""
        name = self.name("x")
        self.inputs[name] = np.asarray(array)
        self.shapes[name] = array.shape if shape is None else shape
        return name

    def tensor(self, dtype: str, shape: Shape, low: float = -4, high: float = 4) -> str:
        return self.input(self.array(dtype, shape, low, high), shape)

    def constant(self, values: Any, dtype: str = "int64") -> str:
        tensor = numpy_helper.from_array(np.asarray(values, dtype), self.name("c"))
        if self.opset >= 9 and self.chance(0.3):
            return self.node("Constant", value=tensor)
        self.constants.append(tensor)
        return tensor.name

    def operand(self, values: Any, dtype: str = "int64") -> str:
        """A constant or a run-time input."""
        if self.chance(0.6):
            return self.constant(values, dtype)
        return self.input(np.asarray(values, dtype))

    def sizes(self, values: Shape) -> str:
        """An operand that lists sizes. It is an input if they are dynamic."""
        if any(isinstance(size, Dynamic) for size in values):
            return self.input(np.array(values, np.int64))
        return self.operand(values)

    def weights(self, dtype: str, shape: Shape, low: float = -1, high: float = 1) -> str:
        """Random values, which may be constant if their shape is static."""
        array = self.array(dtype, shape, low, high)
        if any(isinstance(size, Dynamic) for size in shape) or self.chance():
            return self.input(array, shape)
        return self.constant(array, dtype)

    def has_attribute(self, op: str, name: str) -> bool:
        return op.startswith(MICROSOFT) or name in onnx.defs.get_schema(op, self.opset).attributes

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.node_with_outputs(1, op, *inputs, **attributes)[0]

    def node_with_outputs(self, count: int, op: str, *inputs: str, **attributes: Any) -> list[str]:
        """Leaves out the attributes that are None, or that this opset lacks."""
        outputs = [self.name("y") for _ in range(count)]
        while inputs and not inputs[-1]:
            inputs = inputs[:-1]
        known = {key: value for key, value in attributes.items() if self.has_attribute(op, key)}
        domain, _, op = op.rpartition(".")
        node = helper.make_node(
            op, inputs, outputs, self.name("node"), None, domain or None, **known
        )
        self.nodes.append(node)
        return outputs

    def along(self, op: str, x: str, axes: Shape | None, fixed: bool = True, **rest: Any) -> str:
        """A node whose `axes` are an attribute in older opsets, and an input in newer ones.

        If `fixed`, that input is a constant. Otherwise it may be a run-time input.
        """
        if axes is None or self.has_attribute(op, "axes"):
            return self.node(op, x, axes=axes or None, **rest)
        return self.node(op, x, self.constant(axes) if fixed else self.operand(axes), **rest)

    def subgraph(
        self, inputs: list[onnx.ValueInfoProto], build: Callable[[], list[str]]
    ) -> onnx.GraphProto:
        """The nodes that `build` adds, as the body of an `If`, `Loop` or `Scan`."""
        outer, self.nodes = self.nodes, []
        outputs = [helper.make_empty_tensor_value_info(name) for name in build()]
        body, self.nodes = self.nodes, outer
        return helper.make_graph(body, self.name("body"), inputs, outputs)


def to_model(graphs: Sequence[Graph], outputs: list[str]) -> onnx.ModelProto:
    """The first graph's model. A dimension is dynamic if it is named, or if the graphs differ."""
    first = graphs[0]
    inputs = []
    for name, array in first.inputs.items():
        shape: list[int | str | None] = []
        for axis, size in enumerate(first.shapes[name]):
            is_static = all(graph.inputs[name].shape[axis] == size for graph in graphs)
            shape.append(size.name if isinstance(size, Dynamic) else size if is_static else None)
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        inputs.append(helper.make_tensor_value_info(name, element, shape))
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(first.nodes, "main", inputs, results, first.constants)
    opsets = [helper.make_opsetid("", first.opset)]
    # Since version 4, an initializer need not be an input.
    version = max(4, helper.find_min_ir_version_for(opsets))
    opsets += [helper.make_opsetid(it, 1) for it in {node.domain for node in first.nodes} if it]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=version)
    # A subgraph's outputs need their types, but exporters often leave out all other inferred ones.
    model = onnx.shape_inference.infer_shapes(model, check_type=True)
    del model.graph.value_info[:]
    return model


def _extremes(dtype: str) -> Array:
    if dtype in FLOATS:
        return np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 100, -100, 1e-3], dtype)
    limits = np.iinfo(dtype)
    halves = [limits.max // 2, limits.max // 2 + 1]
    return np.array([limits.min, limits.min + 1, limits.max - 1, limits.max, *halves], dtype)
