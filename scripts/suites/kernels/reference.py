"""Evaluates a model with numpy. It has only the operators and attributes that the cases use."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

from ..tensors import Array
from .estimates import Estimate

Ints = Sequence[int]
# Takes a node's inputs, and its attributes by their ONNX names.
Operator = Callable[..., Any]

INT32 = np.dtype(np.int32)


def evaluate(
    model: onnx.ModelProto, inputs: list[Array], loop_bits: int | None = None
) -> list[Estimate]:
    graph = model.graph
    arrays = {port.name: array for port, array in zip(graph.input, inputs, strict=True)}
    arrays |= {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    values = {name: Estimate.exact(array, loop_bits) for name, array in arrays.items()}
    for node in graph.node:
        operands = [values[name] if name else None for name in node.input]
        attributes = {it.name: helper.get_attribute_value(it) for it in node.attribute}
        if node.op_type == "Constant":
            result = Estimate.exact(numpy_helper.to_array(attributes["value"]), loop_bits)
        else:
            with np.errstate(all="ignore"):
                result = (_EXACT | _ROUNDING)[node.op_type](*operands, **attributes)
        first, *rest = result if isinstance(result, list) else [result]
        if node.op_type in _ROUNDING:
            first = first.stored_as(first.dtype)
        values.update(zip(node.output, [first, *rest], strict=False))
    return [values[port.name] for port in graph.output]


def _ints(x: Estimate) -> tuple[int, ...]:
    return tuple(map(int, x.value.flat))


def _reshaped(x: Estimate, *shape: int) -> Estimate:
    return x.moved(lambda array: array.reshape(shape))


def _reshape(x: Estimate, shape: Estimate, allowzero: int = 0) -> Estimate:
    sizes = enumerate(_ints(shape))
    return _reshaped(x, *(size if size or allowzero else x.shape[axis] for axis, size in sizes))


def _transpose(x: Estimate, perm: Ints) -> Estimate:
    return x.moved(lambda array: array.transpose(perm))


def _swapped(x: Estimate) -> Estimate:
    return x.moved(lambda array: array.swapaxes(-1, -2))


def _slice(x: Estimate, *bounds: Estimate) -> Estimate:
    index = [slice(None)] * len(x.shape)
    for start, end, axis, step in zip(*map(_ints, bounds), strict=True):
        index[axis] = slice(start, end, step)
    return x.moved(lambda array: array[tuple(index)])


def _concat(first: Estimate, *rest: Estimate, axis: int) -> Estimate:
    return first.joined(rest, lambda *parts: np.concatenate(parts, axis))


def _expand(x: Estimate, shape: Estimate) -> Estimate:
    return x.moved(lambda array: np.broadcast_to(array, np.broadcast_shapes(x.shape, _ints(shape))))


def _where(condition: Estimate, x: Estimate, y: Estimate) -> Estimate:
    def choose(if_true: Array, if_false: Array) -> Array:
        return np.where(condition.value, if_true, if_false)

    chosen = x.joined([y], choose)
    return chosen.typed(chosen.value, chosen.variance + condition.variance)


def _is_nan(x: Estimate) -> Estimate:
    return Estimate(np.isnan(x.value), x.variance * 0, np.dtype(bool))


def _cast(x: Estimate, to: int) -> Estimate:
    return replace(x, dtype=helper.tensor_dtype_to_np_dtype(to))


def _gelu(x: Estimate, approximate: bytes = b"none") -> Estimate:
    if approximate == b"tanh":
        return x * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).tanh() + 1) * 0.5
    return x * ((x / math.sqrt(2)).erf() + 1) * 0.5


def _square(x: Estimate, exponent: Estimate) -> Estimate:
    assert exponent.value == 2
    return x * x


def _gemm(a: Estimate, b: Estimate, c: Estimate | None = None, **attributes: float) -> Estimate:
    a = _swapped(a) if attributes["transA"] else a
    b = _swapped(b) if attributes["transB"] else b
    scaled = (a @ b) * attributes["alpha"]
    return scaled + c * attributes["beta"] if c else scaled


def _einsum(a: Estimate, b: Estimate, equation: bytes) -> Estimate:
    left, right, result = equation.decode().replace("->", ",").split(",")
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    batch = [axis for axis in result if axis in left and axis in right]
    rows = [axis for axis in result if axis not in right]
    columns = [axis for axis in result if axis not in left]
    depth = [axis for axis in left if axis not in result]

    def stacked(x: Estimate, axes: str, *groups: list[str]) -> Estimate:
        ordered = _transpose(x, [axes.index(axis) for group in groups for axis in group])
        return _reshaped(ordered, *(math.prod(sizes[axis] for axis in group) for group in groups))

    product = stacked(a, left, batch, rows, depth) @ stacked(b, right, batch, depth, columns)
    order = batch + rows + columns
    split = _reshaped(product, *(sizes[axis] for axis in order))
    return _transpose(split, [order.index(axis) for axis in result])


def _every(steps: Ints) -> tuple[slice, ...]:
    """The index that steps through the axes after the batch and the channels."""
    return tuple(slice(None, None, step) for step in [1, 1, *steps])


def _windows(
    x: Estimate, kernel_shape: Ints, pads: Ints, strides: Ints, dilations: Ints = (1, 1)
) -> Estimate:
    """Returns `[batch, channels, *positions, *taps]`."""
    rank = len(kernel_shape)
    spans = [(taps - 1) * step + 1 for taps, step in zip(kernel_shape, dilations, strict=False)]

    def move(array: Array) -> Array:
        padded = np.pad(array, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
        windows: Array = sliding_window_view(padded, spans, tuple(range(2, 2 + rank)))
        return windows[_every([*strides, *dilations[:rank]])]

    return x.moved(move)


def _per_channel(values: Estimate, x: Estimate) -> Estimate:
    return _reshaped(values, -1, *[1] * (len(x.shape) - 2))


def _conv(
    x: Estimate, w: Estimate, bias: Estimate | None = None, *, group: int, **window: Ints
) -> Estimate:
    rank = len(x.shape) - 2
    windows = _windows(x, w.shape[2:], **window)
    positions = windows.shape[2 : 2 + rank]
    depth = math.prod(w.shape[1:])
    taps_first = [0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank)]
    columns = _transpose(windows, taps_first)
    columns = _reshaped(columns, x.shape[0], group, depth, math.prod(positions))
    y = _reshaped(_reshaped(w, group, -1, depth) @ columns, x.shape[0], w.shape[0], *positions)
    return y + _per_channel(bias, y) if bias else y


def _conv_transpose(
    x: Estimate,
    w: Estimate,
    bias: Estimate | None = None,
    *,
    group: int,
    pads: Ints,
    strides: Ints,
    dilations: Ints,
    output_padding: Ints,
) -> Estimate:
    """A convolution with the flipped filters, of the input with zeros between its elements."""
    taps = w.shape[2:]

    def spread(array: Array) -> Array:
        spread = np.zeros([*x.shape[:2], *(np.subtract(x.shape[2:], 1) * strides + 1)])
        spread[_every(strides)] = array
        return spread

    def flipped(array: Array) -> Array:
        filters = array.reshape(group, -1, *w.shape[1:]).swapaxes(1, 2)
        return filters.reshape(group * w.shape[1], -1, *taps)[_every([-1] * len(taps))]

    reach = np.subtract(taps, 1) * dilations
    margins = [*(reach - pads[: len(taps)]), *(reach - pads[len(taps) :] + output_padding)]
    window: dict[str, Ints] = {"pads": margins, "strides": [1] * len(taps), "dilations": dilations}
    return _conv(x.moved(spread), w.moved(flipped), bias, group=group, **window)


def _pool(x: Estimate, count_include_pad: int | None = None, **window: Ints) -> Estimate:
    """AveragePool if the node has `count_include_pad`, and MaxPool otherwise."""
    windows = _windows(x, **window)
    is_inside = _windows(x.like(np.ones(x.shape)), **window)
    taps = tuple(range(len(x.shape), len(windows.shape)))
    if count_include_pad is None:
        pooled = _where(is_inside, windows, x.like(-np.inf)).max(taps)
    elif count_include_pad:
        pooled = windows.mean(taps)
    else:
        pooled = windows.sum(taps) / is_inside.sum(taps).value
    return _reshaped(pooled, *pooled.shape[: len(x.shape)])


def _shifted(x: Estimate, axis: int) -> Estimate:
    # An error in the maximum cancels in a softmax.
    return x - x.max((axis,)).value


def _softmax(x: Estimate, axis: int) -> Estimate:
    powers = _shifted(x, axis).exp()
    return powers / powers.sum((axis,))


def _log_softmax(x: Estimate, axis: int) -> Estimate:
    return _shifted(x, axis) - _shifted(x, axis).exp().sum((axis,)).log()


def _axes_from(x: Estimate, axis: int) -> tuple[int, ...]:
    return tuple(range(len(x.shape)))[axis:]


def _rms_norm(x: Estimate, scale: Estimate, *, axis: int, epsilon: float) -> Estimate:
    return x / ((x * x).mean(_axes_from(x, axis)) + epsilon).sqrt() * scale


def _layer_norm(
    x: Estimate, scale: Estimate, bias: Estimate | None = None, *, axis: int, epsilon: float
) -> Estimate:
    y = _rms_norm(x - x.mean(_axes_from(x, axis)), scale, axis=axis, epsilon=epsilon)
    return y + bias if bias else y


def _group_norm(
    x: Estimate, scale: Estimate, bias: Estimate, *, epsilon: float, num_groups: int = 0
) -> Estimate:
    count = num_groups or x.shape[1]
    groups = _reshaped(x, x.shape[0], count, math.prod(x.shape[1:]) // count)
    y = _reshaped(_layer_norm(groups, x.like(1), axis=2, epsilon=epsilon), *x.shape)
    return y * _per_channel(scale, x) + _per_channel(bias, x)


def _reduction(reduce: Callable[[Estimate, tuple[int, ...]], Estimate]) -> Operator:
    def operator(x: Estimate, axes: Estimate, keepdims: int = 1) -> Estimate:
        y = reduce(x, _ints(axes))
        return y if keepdims else y.moved(lambda array: array.squeeze(_ints(axes)))

    return operator


def _attention(
    q: Estimate,
    k: Estimate,
    v: Estimate,
    mask: Estimate | None = None,
    *past: Estimate,
    is_causal: int,
    softcap: float = 0,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
) -> list[Estimate]:
    def split(x: Estimate, heads: int) -> Estimate:
        return _transpose(_reshaped(x, *x.shape[:2], heads, x.shape[2] // heads), [0, 2, 1, 3])

    def shared(x: Estimate) -> Estimate:
        return x.moved(lambda array: array.repeat(q.shape[1] // x.shape[1], 1))

    if q_num_heads:
        q, k, v = split(q, q_num_heads), split(k, kv_num_heads), split(v, kv_num_heads)
    if past:
        k, v = _concat(past[0], k, axis=2), _concat(past[1], v, axis=2)
    scores = (q @ _swapped(shared(k))) * (scale or q.shape[3] ** -0.5)
    if softcap:
        scores = (scores / softcap).tanh() * softcap
    if mask:
        scores = scores + (np.where(mask.value, 0, -np.inf) if mask.dtype == bool else mask)
    if is_causal:
        is_visible = np.tri(q.shape[2], k.shape[2], past[0].shape[2] if past else 0)
        scores = _where(q.like(is_visible), scores, q.like(-np.inf))
    has_keys = q.like(scores.max((3,)).value != -np.inf)
    y = _where(has_keys, _softmax(scores, 3), q.like(0)).stored_as(v.dtype) @ shared(v)
    if q_num_heads:
        width = q_num_heads * y.shape[3]
        y = _reshaped(_transpose(y, [0, 2, 1, 3]), y.shape[0], y.shape[2], width)
    return [y, k, v]


def _centered(x: Estimate, zero_point: Estimate | None) -> Estimate:
    wide = replace(x, dtype=INT32)
    return wide - zero_point if zero_point else wide


def _matmul_integer(
    a: Estimate, b: Estimate, a_zero: Estimate | None = None, b_zero: Estimate | None = None
) -> Estimate:
    return _centered(a, a_zero) @ _centered(b, b_zero)


def _conv_integer(
    x: Estimate,
    w: Estimate,
    x_zero: Estimate | None = None,
    w_zero: Estimate | None = None,
    **attributes: Any,
) -> Estimate:
    w_zero = w_zero and _reshaped(w_zero, -1, *[1] * (len(w.shape) - 1))
    return _conv(_centered(x, x_zero), _centered(w, w_zero), **attributes)


def _quantized(x: Estimate, zero_point: Estimate) -> Estimate:
    limits = np.iinfo(zero_point.dtype)
    return (zero_point + x.round()).clip(limits.min, limits.max)


def _qlinear_matmul(*operands: Estimate) -> Estimate:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero_point = operands
    sums = _matmul_integer(a, b, a_zero, b_zero)
    return _quantized(a_scale * b_scale / scale * sums, zero_point)


def _dynamic_quantize(x: Estimate) -> list[Estimate]:
    least, greatest = (_reshaped(side.max(_axes_from(x, 0), initial=0)) for side in (-x, x))
    scale = (least + greatest) / 255 if least.value or greatest.value else x.like(1)
    zero_point = _quantized(least / scale, Estimate.exact(np.zeros((), np.uint8)))
    return [_quantized(x / scale, zero_point), scale, zero_point]


_EXACT: dict[str, Operator] = {
    "Concat": _concat,
    "Expand": _expand,
    "IsNaN": _is_nan,
    "MaxPool": _pool,
    "ReduceMax": _reduction(Estimate.max),
    "Relu": lambda x: x.clip(0, np.inf),
    "Reshape": _reshape,
    "Shape": lambda x, **cut: Estimate.exact(np.array(x.shape[cut["start"] : cut["end"]])),
    "Slice": _slice,
    "Split": lambda x, axis, num_outputs: [
        x.moved(lambda array, part=part: np.split(array, num_outputs, axis)[part])
        for part in range(num_outputs)
    ],
    "Transpose": _transpose,
    "Trilu": lambda x, k, upper: x.moved(lambda a: (np.triu if upper else np.tril)(a, *_ints(k))),
    "Unsqueeze": lambda x, axes: x.moved(lambda array: np.expand_dims(array, _ints(axes))),
    "Where": _where,
}

# The operators that round their first output to its type.
_ROUNDING: dict[str, Operator] = {
    "Add": Estimate.__add__,
    "Attention": _attention,
    "AveragePool": _pool,
    "Cast": _cast,
    "Conv": _conv,
    "ConvInteger": _conv_integer,
    "ConvTranspose": _conv_transpose,
    "Div": Estimate.__truediv__,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "Einsum": _einsum,
    "Erf": Estimate.erf,
    "Exp": Estimate.exp,
    "Gelu": _gelu,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean(_axes_from(x, 2)),
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "LogSoftmax": _log_softmax,
    "MatMul": Estimate.__matmul__,
    "MatMulInteger": _matmul_integer,
    "Mul": Estimate.__mul__,
    "Pow": _square,
    "QLinearMatMul": _qlinear_matmul,
    "RMSNormalization": _rms_norm,
    "Reciprocal": lambda x: x.like(1) / x,
    "ReduceMean": _reduction(Estimate.mean),
    "ReduceSum": _reduction(Estimate.sum),
    "ReduceSumSquare": _reduction(lambda x, axes: (x * x).sum(axes)),
    "Sigmoid": lambda x: ((x * 0.5).tanh() + 1) * 0.5,
    "Softmax": _softmax,
    "Sqrt": Estimate.sqrt,
    "Sub": Estimate.__sub__,
    "Tanh": Estimate.tanh,
}
