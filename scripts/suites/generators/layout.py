"""Operators that rearrange, cut, join or create tensors."""

import math

import numpy as np
from onnx import numpy_helper

from .graph import INTEGERS, Dynamic, Graph, generates, onnx_type


@generates("Reshape")
def reshape(g: Graph, op: str) -> str:
    shape = g.shape(least=g.pick(0, 1, 1))
    x, kept = g.tensor(g.dtype(op), shape), g.between(0, len(shape))
    style = g.pick("copied", "inferred", "listed")
    if style == "copied":
        target = g.operand([0] * kept + g.pick([-1], [1, -1], [-1, 1]))
    elif style == "inferred":
        target = g.sizes([-1, *shape[kept:][::-1]])
    else:
        sizes = [math.prod(shape[kept:]), *shape[:kept]] if shape else g.pick([], [1, 1])
        is_dynamic = any(isinstance(size, Dynamic) for size in shape)
        target = g.input(np.array(sizes, np.int64)) if is_dynamic else g.operand(sizes)
    return g.node(op, x, target, allowzero=g.pick(None, 1) if style == "listed" else None)


@generates("Flatten")
def flatten(g: Graph, op: str) -> str:
    shape = g.shape(1)
    axis = g.pick(None, len(shape), *g.axes(len(shape)))
    return g.node(op, g.tensor(g.dtype(op), shape), axis=axis)


@generates("Squeeze")
def squeeze(g: Graph, op: str) -> str:
    shape = g.shape(1)
    axes = g.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    is_static = not any(isinstance(size, Dynamic) for size in shape)
    given = None if is_static and g.chance(0.3) else axes
    return g.along(op, g.tensor(g.dtype(op), shape), given, fixed=False)


@generates("Unsqueeze")
def unsqueeze(g: Graph, op: str) -> str:
    shape, count = g.shape(0, 3), g.between(1, 2)
    rank = len(shape) + count
    return g.along(op, g.tensor(g.dtype(op), shape), g.axes(rank, rank)[:count], fixed=False)


@generates("Transpose")
def transpose(g: Graph, op: str) -> str:
    shape = g.shape(0, 5)
    order = g.choices.sample(range(len(shape)), len(shape))
    return g.node(op, g.tensor(g.dtype(op), shape), perm=g.pick(order, order, None) or None)


@generates("Concat")
def concat(g: Graph, op: str) -> str:
    dtype, shape = g.dtype(op), g.shape(1)
    axis = g.between(0, len(shape) - 1)
    shapes = [[*shape[:axis], g.size(), *shape[axis + 1 :]] for _ in range(g.between(1, 4))]
    parts = [g.tensor(dtype, shapes[0]), *(g.weights(dtype, own) for own in shapes[1:])]
    return g.node(op, *parts, *g.pick([], [], parts[:1]), axis=g.signed(axis, len(shape)))


@generates("Split")
def split(g: Graph, op: str) -> list[str]:
    shape, count = g.shape(1), g.between(1, 4)
    axis = g.between(0, len(shape) - 1)
    signed, is_attribute = g.signed(axis, len(shape)), g.has_attribute(op, "split")
    if g.chance():
        # Since opset 18, the last part may be shorter than the others.
        shape[axis] = count * g.size(2) - (g.between(0, 1) if g.opset >= 18 else 0)
        x = g.tensor(g.dtype(op), shape)
        return g.node_with_outputs(count, op, x, axis=signed, num_outputs=count)
    sizes = [g.between(0, 4) if is_attribute else g.size() for _ in range(count)]
    shape[axis] = sum(sizes)
    x, lengths = g.tensor(g.dtype(op), shape), "" if is_attribute else g.sizes(sizes)
    return g.node_with_outputs(count, op, x, lengths, axis=signed, split=sizes)


@generates("Slice")
def slice_(g: Graph, op: str) -> str:
    shape = g.shape(1)
    x, axes = g.tensor(g.dtype(op), shape), g.axes(len(shape))
    dtype = g.pick("int64", "int64", "int32") if g.opset >= 10 else "int64"
    steps = [g.pick(1, 1, 2, 3, -1, -2) if g.opset >= 10 else 1 for _ in axes]
    limits = np.iinfo(dtype)
    starts, ends = [], []
    for step in steps:
        # Mostly in the direction of the step, since most other slices are empty.
        first = int(g.rng.choice([0, 0, 1, 2, -3, -9, limits.min]))
        last = int(g.rng.choice([limits.max, limits.max, -1, -2, 1, 3, 5, 99]))
        starts.append(first if step > 0 else last)
        ends.append(last if step > 0 else first)
    if g.has_attribute(op, "starts"):
        return g.node(op, x, starts=starts, ends=ends, axes=axes)
    operands = [g.operand(starts, dtype), g.operand(ends, dtype)]
    operands += [g.operand(values, dtype) if g.chance(0.8) else "" for values in (axes, steps)]
    return g.node(op, x, *operands)


@generates("Expand", since=8)
def expand(g: Graph, op: str) -> str:
    shape = g.shape()
    x = g.tensor(g.dtype(op), g.broadcastable(shape))
    return g.node(op, x, g.sizes(g.broadcastable(shape) if g.chance() else shape))


@generates("Tile")
def tile(g: Graph, op: str) -> str:
    shape = g.shape(1, 3)
    return g.node(op, g.tensor(g.dtype(op), shape), g.sizes([g.size(0, 3) for _ in shape]))


@generates("Pad")
def pad(g: Graph, op: str) -> str:
    mode = g.pick(None, "constant", "reflect", "edge", *["wrap"] * (g.opset >= 19))
    is_constant = mode in (None, "constant")
    dtype, shape = g.dtype(op), g.shape(1, least=g.pick(0, 3) if is_constant else 3)
    axes = g.axes(len(shape)) if g.opset >= 18 and g.chance() else None
    lowest = -1 if is_constant and g.chance(0.3) else 0
    pads = g.rng.integers(lowest, 3, 2 * len(axes or shape)).tolist()
    x = g.tensor(dtype, shape)
    if g.has_attribute(op, "pads"):
        return g.node(op, x, mode=mode, pads=pads, value=g.pick(None, 1.5))
    value = g.weights(dtype, [], -4, 4) if is_constant and g.chance() else ""
    return g.node(op, x, g.operand(pads), value, g.operand(axes) if axes else "", mode=mode)


@generates("DepthToSpace", "SpaceToDepth")
def blocks(g: Graph, op: str) -> str:
    block = g.between(1, 3)
    depth, side = (block * block, 1) if op == "DepthToSpace" else (1, block)
    shape = [g.size(0, 3), depth * g.size(1, 3), side * g.size(1), side * g.size(1)]
    x = g.tensor(g.dtype(op), shape)
    return g.node(op, x, blocksize=block, mode=g.pick(None, "DCR", "CRD"))


@generates("Trilu")
def triangle(g: Graph, op: str) -> str:
    x = g.tensor(g.dtype(op), g.shape(2))
    diagonal = g.operand(g.rng.integers(-8, 9)) if g.chance(0.7) else ""
    return g.node(op, x, diagonal, upper=g.pick(None, 0, 1))


@generates("Shape", "Size")
def measure(g: Graph, op: str) -> str:
    x = g.tensor(g.dtype(op), g.shape())
    return g.node(op, x, start=g.pick(None, 1, -1, -9, 9), end=g.pick(None, 2, -1, -9, 9))


@generates("ConstantOfShape")
def constant_of_shape(g: Graph, op: str) -> str:
    value = numpy_helper.from_array(g.array(g.dtype("Identity"), [1]))
    shape = np.array(g.shape(), np.int64)
    return g.node(op, g.input(shape), value=g.pick(value, value, None))


@generates("Range")
def range_(g: Graph, op: str) -> str:
    dtype = g.dtype(op, ["float32", "float64", "int16", "int32", "int64"])
    unit = 1 if dtype in INTEGERS else 0.25
    start, step = unit * g.rng.integers(-9, 9), unit * g.pick(1, 1, 2, 3, -1, -3)
    limit = g.input(np.array(unit * g.rng.integers(-20, 20), dtype))
    return g.node(op, g.operand(start, dtype), limit, g.operand(step, dtype))


@generates("EyeLike")
def eye(g: Graph, op: str) -> str:
    dtype = g.pick(None, *map(onnx_type, ["float32", "int64"]))
    return g.node(op, g.tensor(g.dtype(op), g.shape(2, 2)), k=g.pick(None, 1, -2), dtype=dtype)
