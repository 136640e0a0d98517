"""Gathers and scatters."""

import math

import numpy as np

from ..tensors import Array
from .graph import Dynamic, Graph, Shape, generates


def _indices(g: Graph, values: Array, shape: Shape) -> str:
    if g.chance(0.25) and not any(isinstance(size, Dynamic) for size in shape):
        return g.constant(values, values.dtype.name)
    return g.input(values, shape)


def _reduction(g: Graph, dtype: str) -> str | None:
    if g.opset < 16 or dtype == "bool":
        return None
    return g.pick(None, "add", "mul", *["max", "min"] * (g.opset >= 18))


@generates("Gather")
def gather(g: Graph, op: str) -> str:
    shape, index_shape = g.shape(1, 3, least=1), g.shape(0, 2)
    axis = g.between(0, len(shape) - 1)
    dtype, index_type = g.dtype(op), g.pick("int64", "int64", "int32")
    values = g.indices(index_shape, shape[axis], index_type)
    if g.chance(0.3):
        # A table of embeddings, and indices that the model computes.
        data, indices = g.weights(dtype, shape), g.input(values, index_shape)
        indices = g.node("Mul", indices, g.constant(1, index_type))
    else:
        data, indices = g.tensor(dtype, shape), _indices(g, values, index_shape)
    return g.node(op, data, indices, axis=g.signed(axis, len(shape)))


@generates("GatherElements")
def gather_elements(g: Graph, op: str) -> str:
    shape = g.shape(1, least=1)
    axis = g.between(0, len(shape) - 1)
    index_shape = [g.pick(size, size, 1) for size in shape]
    index_shape[axis] = g.size()
    values = g.indices(index_shape, shape[axis], g.pick("int64", "int32"))
    data, indices = g.tensor(g.dtype(op), shape), _indices(g, values, index_shape)
    return g.node(op, data, indices, axis=g.signed(axis, len(shape)))


@generates("GatherND")
def gather_nd(g: Graph, op: str) -> str:
    shape = g.shape(1, least=1)
    batch = g.between(0, len(shape) - 1) if g.has_attribute(op, "batch_dims") else 0
    depth, outer = g.between(1, len(shape) - batch), [*shape[:batch], *g.shape(0, 2)]
    values = np.stack([g.indices(outer, size) for size in shape[batch : batch + depth]], -1)
    data, indices = g.tensor(g.dtype(op), shape), _indices(g, values, [*outer, depth])
    return g.node(op, data, indices, batch_dims=batch or None)


@generates("ScatterElements", extremes=False)
def scatter_elements(g: Graph, op: str) -> str:
    dtype, shape, count = g.dtype(op), g.shape(1, least=1), g.between(1, 4)
    axis, reduction = g.between(0, len(shape) - 1), _reduction(g, dtype)
    shape[axis] = g.size(count)
    index_shape = [g.pick(size, size, 1) for size in shape]
    index_shape[axis] = count
    if reduction:
        positions = g.rng.integers(0, shape[axis], index_shape)
    else:
        # Without a reduction, no two updates may go to one element.
        whole = [*index_shape[:axis], shape[axis], *index_shape[axis + 1 :]]
        positions = g.rng.random(whole).argsort(axis).take(range(count), axis)
    values = g.as_indices(positions, shape[axis], g.pick("int64", "int32"))
    data, updates = g.tensor(dtype, shape, -2, 2), g.tensor(dtype, index_shape, -2, 2)
    indices, signed = _indices(g, values, index_shape), g.signed(axis, len(shape))
    return g.node(op, data, indices, updates, axis=signed, reduction=reduction)


@generates("ScatterND", extremes=False)
def scatter_nd(g: Graph, op: str) -> str:
    dtype, shape = g.dtype(op), [g.size(6, 9), *g.shape(0, 2, least=1)]
    depth, reduction = g.between(1, len(shape)), _reduction(g, dtype)
    outer = [g.size(0, most) for most in g.pick([], [6], [6], [2, 3])]
    flat = g.rng.choice(math.prod(shape[:depth]), math.prod(outer), replace=bool(reduction))
    columns = zip(np.unravel_index(flat, shape[:depth]), shape, strict=False)
    values = np.stack([g.as_indices(column.reshape(outer), size) for column, size in columns], -1)
    data, updates = g.tensor(dtype, shape, -2, 2), g.tensor(dtype, outer + shape[depth:], -2, 2)
    return g.node(op, data, _indices(g, values, [*outer, depth]), updates, reduction=reduction)


@generates("OneHot", since=11)
def one_hot(g: Graph, op: str) -> str:
    shape, depth = g.shape(1, 3), g.between(1, 6)
    # An index out of range is valid here: its row is all off.
    indices = g.input(g.rng.integers(-depth - 2, depth + 2, shape), shape)
    values = g.operand([2, 5], g.pick("float32", "int64", "int32"))
    return g.node(op, indices, g.operand(depth), values, axis=g.pick(None, *g.axes(len(shape) + 1)))


@generates("Compress")
def compress(g: Graph, op: str) -> str:
    shape = g.shape(1, 3)
    axis = g.between(0, len(shape) - 1)
    data, condition = g.tensor(g.dtype(op), shape), g.tensor("bool", [shape[axis]])
    return g.node(op, data, condition, axis=g.pick(None, g.signed(axis, len(shape))))


@generates("GridSample", extremes=False)
def grid_sample(g: Graph, op: str) -> str:
    batch = g.size(1, 3)
    image = g.tensor("float32", [batch, g.size(1, 3), g.size(2), g.size(2)])
    grid = g.tensor("float32", [batch, g.size(1), g.size(1), 2], -1.6, 1.6)
    prefix = "bi" if g.opset < 20 else ""
    return g.node(
        op,
        image,
        grid,
        mode=g.pick(None, "nearest", f"{prefix}linear", f"{prefix}cubic"),
        padding_mode=g.pick(None, "zeros", "border", "reflection"),
        align_corners=g.pick(None, 1),
    )
