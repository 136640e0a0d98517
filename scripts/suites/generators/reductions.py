"""Operators that combine or order the elements along some axes."""

import numpy as np

from .graph import FLOATS, TYPES, Graph, generates


@generates("ReduceMax", "ReduceMin")
@generates("ReduceSum", "ReduceMean", "ReduceProd", "ReduceL1", "ReduceSumSquare", extremes=False)
@generates("ReduceL2", "ReduceLogSum", "ReduceLogSumExp", extremes=False)
def reduce(g: Graph, op: str) -> str:
    # ONNX does not say how a root or a logarithm of integers is rounded.
    dtype = g.dtype(op, FLOATS if op == "ReduceL2" or "Log" in op else TYPES)
    shape = g.shape(least=1 if op == "ReduceMean" else 0)
    limits = {"ReduceLogSum": (0.1, 4), "ReduceProd": (-1.2, 1.2)}.get(op, (-2, 2))
    axes = g.axes(len(shape), least=0) if g.chance(0.8) else None
    attributes = {"keepdims": g.pick(None, 0, 1), "noop_with_empty_axes": g.pick(None, 0, 1)}
    return g.along(op, g.tensor(dtype, shape, *limits), axes, fixed=False, **attributes)


@generates("ArgMax", "ArgMin")
def position_of_extreme(g: Graph, op: str) -> str:
    shape = g.shape(1, least=1)
    x = _without_nan(g, g.tensor(g.dtype(op), shape))
    axis = g.pick(None, *g.axes(len(shape)))
    return g.node(op, x, axis=axis, keepdims=g.pick(None, 0), select_last_index=g.pick(None, 0, 1))


@generates("TopK")
def top_k(g: Graph, op: str) -> list[str]:
    shape, k = g.shape(1), g.between(1, 4)
    axis = g.between(0, len(shape) - 1)
    shape[axis] = g.size(k, g.pick(7, 300))
    x = _without_nan(g, g.tensor(g.dtype(op), shape))
    count = "" if g.has_attribute(op, "k") else g.operand([k])
    signed = g.signed(axis, len(shape))
    return g.node_with_outputs(2, op, x, count, k=k, axis=signed, largest=g.pick(None, 0, 1))


def _without_nan(g: Graph, x: str) -> str:
    """ONNX does not say where NaN comes in an order."""
    g.inputs[x][np.isnan(g.inputs[x])] = 0
    return x


@generates("CumSum", extremes=False)
def cumulative_sum(g: Graph, op: str) -> str:
    shape = g.shape(1)
    x = g.tensor(g.dtype(op), shape, -1, 1)
    axis = g.operand(g.axes(len(shape))[0], g.pick("int64", "int32"))
    return g.node(op, x, axis, exclusive=g.pick(None, 1), reverse=g.pick(None, 1))


@generates("Softmax", "LogSoftmax", "Hardmax", extremes=False)
def softmax(g: Graph, op: str) -> str:
    shape, limit = g.shape(2), g.pick(4, 4, 200)
    x = g.tensor(g.dtype(op), shape, -limit, limit)
    return g.node(op, x, axis=g.pick(None, *g.axes(len(shape))))


@generates("NonZero")
def non_zero(g: Graph, op: str) -> str:
    dtype, shape = g.dtype(op), g.shape(1, 3)
    values = np.where(g.array("bool", shape), g.array(dtype, shape), np.zeros(shape, dtype))
    return g.node(op, g.input(values, shape))
