"""The operators of `com.microsoft`, written from onnxruntime's description of each."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..tensors import Array
from .graph import MICROSOFT, Graph, Shape, Values, generates, onnx_type
from .networks import sliding_window

F32 = "float32"


def _generates(*operators: str, tolerance: float = 0) -> Callable[[Any], Any]:
    names = [MICROSOFT + operator for operator in operators]
    return generates(*names, since=21, extremes=False, tolerance=tolerance)


def _maybe(g: Graph, shape: Shape, probability: float = 0.6) -> str:
    return g.weights(F32, shape) if g.chance(probability) else ""


def _bytes(g: Graph, dtype: str, shape: Shape, is_weight: bool = False) -> str:
    """Signed weights have 7 bits, since onnxruntime saturates larger ones on some processors."""
    low, high = (0, 255) if dtype == "uint8" else (-63, 63) if is_weight else (-128, 127)
    return (g.weights if is_weight else g.tensor)(dtype, shape, low, high)


def _scale(g: Graph, shape: Shape = (), size: float = 0.01) -> str:
    return g.constant(g.rng.uniform(size, 2 * size, shape), F32)


def _zero_point(g: Graph, dtype: str, shape: Shape = ()) -> str:
    return g.constant(g.rng.integers(-20, 20, shape) + 128 * (dtype == "uint8"), dtype)


def _as_floats(g: Graph, quantized: str) -> str:
    """Lets a tolerance apply, since a value near a tie may be rounded either way."""
    return g.node("Cast", quantized, to=onnx_type(F32))


def _ids(g: Graph, shape: Shape, count: int) -> str:
    ids = g.indices(shape, count, "int32")
    return g.input(np.where((ids < 0) & (ids >= -count), ids + count, ids), shape)


@_generates("BiasGelu", "FastGelu", "Gelu", "QuickGelu")
def gelu(g: Graph, op: str) -> str:
    shape = g.shape(1, 3, least=1)
    has_bias = op.endswith("BiasGelu") or (op.endswith("FastGelu") and g.chance())
    bias = g.weights(F32, shape[-1:]) if has_bias else ""
    return g.node(
        op, g.tensor(F32, shape), bias, alpha=g.pick(None, 1.0) if "Quick" in op else None
    )


@_generates("FusedMatMul")
def fused_matmul(g: Graph, op: str) -> str:
    batch, (m, k, n) = g.shape(0, 2, least=1), (g.size(1, 20) for _ in range(3))
    operands: list[str] = []
    attributes: dict[str, int] = {}
    for side, matrix in ("A", [m, k]), ("B", [k, n]):
        is_transposed, moves_rows = g.chance(), bool(batch) and g.chance(0.3)
        rows, columns = matrix[::-1] if is_transposed else matrix
        shape = [rows, *batch, columns] if moves_rows else [*batch, rows, columns]
        operands.append(g.tensor(F32, shape, -1, 1))
        attributes |= {f"trans{side}": int(is_transposed), f"transBatch{side}": int(moves_rows)}
    return g.node(op, *operands, alpha=g.pick(None, 0.125), **attributes)


_ACTIVATIONS: list[tuple[str, list[float]]] = [
    *[("Relu", []), ("Tanh", []), ("Sigmoid", [])],
    *[("LeakyRelu", [0.1]), ("HardSigmoid", [0.3, 0.4])],
]


@_generates("FusedGemm")
def fused_gemm(g: Graph, op: str) -> str:
    m, k, n = (g.size(1, 20) for _ in range(3))
    activation, values = g.pick(*_ACTIVATIONS, ("Elu", [0.7]), ("Softplus", []))
    parameters = dict(zip(["activation_alpha", "activation_beta"], values, strict=False))
    flip = g.pick(None, 1)
    operands = g.tensor(F32, [m, k]), g.weights(F32, [n, k] if flip else [k, n]), _maybe(g, [n])
    return g.node(op, *operands, transB=flip, activation=activation, **parameters)


@_generates("FusedConv")
def fused_conv(g: Graph, op: str) -> str:
    sizes, window = sliding_window(g, can_dilate=True)
    groups, inputs, outputs = g.pick(1, 1, 2), g.pick(1, 3), g.pick(1, 4)
    x = g.tensor(F32, [g.size(1, 3), groups * inputs, *sizes], -1, 1)
    weights = g.weights(F32, [groups * outputs, inputs, *window["kernel_shape"]])
    addend = g.node("Conv", x, weights, group=groups, **window) if g.chance() else ""
    activation, values = g.pick(*_ACTIVATIONS, ("Clip", [-0.5, 0.75]))
    window |= {"group": groups, "activation": activation, "activation_params": values or None}
    return g.node(op, x, weights, _maybe(g, [groups * outputs]), addend, **window)


@_generates("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def skip_normalization(g: Graph, op: str) -> list[str]:
    shape = [g.size(1, 3), g.size(1), g.size(4, 70)]
    x, skip = g.tensor(F32, shape), g.tensor(F32, g.pick(shape, shape, [1, *shape[1:]], shape[1:]))
    optional = [_maybe(g, shape[2:]) for _ in range(1 if "Simplified" in op else 2)]
    outputs = g.node_with_outputs(
        4, op, x, skip, g.weights(F32, shape[2:]), *optional, epsilon=1e-5
    )
    # onnxruntime does not compute the statistics on the CPU.
    g.nodes[-1].output[1:3] = ["", ""]
    return [outputs[0], outputs[3]]


@_generates("EmbedLayerNormalization", "QEmbedLayerNormalization")
def embed(g: Graph, op: str) -> list[str]:
    shape, width, has_segments = [g.size(1, 3), g.size(1)], g.between(4, 40), g.chance()
    ids = [_ids(g, shape, 11), _ids(g, shape, 2) if has_segments else ""]
    mask = g.tensor("int32", shape, 0, 1) if g.chance() else ""
    tables = [[11, width], [8, width], [2, width] if has_segments else [], [width], [width]]
    if op.endswith("QEmbedLayerNormalization"):
        values = [_bytes(g, "uint8", it, is_weight=True) if it else "" for it in tables]
        scales = [_scale(g) if it else "" for it in tables]
        zeros = [_zero_point(g, "uint8") if it else "" for it in tables]
        return g.node_with_outputs(2, op, *ids, *values, mask, *scales, *zeros, epsilon=1e-5)
    values = [g.weights(F32, it) if it else "" for it in tables]
    positions = _ids(g, g.pick(shape, [1, shape[1]]), 8) if g.chance() else ""
    return g.node_with_outputs(g.pick(2, 3), op, *ids, *values, mask, positions, epsilon=1e-5)


def _padding_mask(g: Graph, batch: int, length: int, total: int, has_starts: bool) -> str:
    """Every query keeps a key, because a row of penalties has few significant digits."""
    form = g.pick("none", "ends", "keys", "pairs", *["ranges"] * has_starts)
    ends = g.rng.integers(1, total + 1, batch, "int32")
    if g.values is Values.BAD_INDEX:
        ends[0] = -1
    if form in ("keys", "pairs"):
        shape = [batch, total] if form == "keys" else [batch, length, total]
        flags = g.array("int32", shape, 0, 1)
        flags[..., 0] = 1
        return g.input(flags, shape)
    if form == "ranges":
        return g.input(np.r_[ends, g.rng.integers(0, np.abs(ends))].astype("int32"))
    return g.input(ends, [batch]) if form == "ends" else ""


def _score_bias(g: Graph, batch: int, heads: int, length: int, total: int) -> str:
    shape = [g.pick(1, batch), g.pick(1, heads), length, total]
    return g.tensor(F32, shape) if g.chance(0.4) else ""


def _attention_attributes(g: Graph, heads: int) -> dict[str, Any]:
    return {
        "num_heads": heads,
        "unidirectional": g.pick(None, 1),
        "scale": g.pick(None, 0.25),
        "mask_filter_value": g.pick(None, -3.0, -3.4e38),
    }


@_generates("Attention", "QAttention")
def attention(g: Graph, op: str) -> list[str]:
    batch, length, features = g.size(1, 3), g.size(1), g.pick(8, 13)
    heads, size, is_quantized = g.pick(1, 2, 3), g.pick(4, 16), op.endswith("QAttention")
    attributes = _attention_attributes(g, heads)
    cached = g.size(1) if g.chance(0.4) else None
    total = length + (cached or 0)
    past = g.tensor(F32, [2, batch, heads, cached, size], -1, 1) if cached else ""
    widths = [heads * size] * 3
    if not (past or is_quantized) and g.chance(0.4):
        widths[2] = heads * 8
        attributes["qkv_hidden_sizes"] = widths
    mask = _padding_mask(g, batch, length, total, not attributes["unidirectional"])
    shape, bias = [features, sum(widths)], g.weights(F32, [sum(widths)])
    if is_quantized:
        dtype, columns = g.pick("uint8", "int8"), g.pick([], shape[1:])
        inputs = [
            _bytes(g, "uint8", [batch, length, features]),
            _bytes(g, dtype, shape, True),
            bias,
        ]
        inputs += [_scale(g, size=0.005), _scale(g, columns, 0.005), mask]
        inputs += [_zero_point(g, "uint8"), _zero_point(g, dtype, columns), past]
    else:
        inputs = [g.tensor(F32, [batch, length, features], -1, 1), g.weights(F32, shape), bias]
        inputs += [mask, past, "" if past else _score_bias(g, batch, heads, length, total)]
    return g.node_with_outputs(2 if past else 1, op, *inputs, **attributes)


@_generates("MultiHeadAttention")
def multi_head_attention(g: Graph, op: str) -> list[str]:
    batch, length, heads, size = g.size(1, 3), g.size(1), g.pick(1, 2, 3), g.pick(4, 16)
    form = g.pick("self", "cross", "past", "cached")
    new = length if form in ("self", "past") else g.size(1)
    value_size = g.pick(size, 8) if form in ("self", "cross") else size
    cached = g.size(1) if form == "past" else 0
    inputs = [g.tensor(F32, [batch, length, heads * size], -1, 1)]
    for width in size, value_size:
        shape = [batch, heads, new, width] if form == "cached" else [batch, new, heads * width]
        inputs.append(g.tensor(F32, shape, -1, 1))
    inputs.append(_maybe(g, [heads * (2 * size + value_size)]))
    inputs.append(_padding_mask(g, batch, length, cached + new, has_starts=False))
    inputs.append(_score_bias(g, batch, heads, length, cached + new))
    inputs += [g.tensor(F32, [batch, heads, cached, size], -1, 1) for _ in range(2 * bool(cached))]
    return g.node_with_outputs(3 if cached else 1, op, *inputs, **_attention_attributes(g, heads))


@_generates("GroupQueryAttention")
def group_query_attention(g: Graph, op: str) -> list[str]:
    is_step, shared, size = g.chance(), g.pick(1, 2), 16
    batch, heads = g.size(1, 3), shared * g.pick(1, 3)
    length, cached = (1, g.size(1)) if is_step else (g.size(2), 0)
    counts = g.pick([heads, shared, shared], [heads + 2 * shared, 0, 0])
    inputs = [g.tensor(F32, [batch, length, it * size], -1, 1) if it else "" for it in counts]
    inputs += [g.tensor(F32, [batch, shared, cached, size], -1, 1) for _ in range(2)]
    inputs.append(g.input(np.full(batch, cached + length - 1, "int32"), [batch]))
    inputs.append(g.input(np.array(cached + length, "int32")))
    rotates = g.chance()
    inputs += [g.weights(F32, [16, size // 2]) if rotates else "" for _ in range(2)]
    return g.node_with_outputs(
        3,
        op,
        *inputs,
        num_heads=heads,
        kv_num_heads=shared,
        do_rotary=int(rotates),
        rotary_interleaved=g.pick(None, 1),
        local_window_size=g.pick(None, 3),
        softcap=g.pick(None, 0.5),
        scale=g.pick(None, 0.5),
    )


@_generates("RotaryEmbedding")
def rotary_embedding(g: Graph, op: str) -> str:
    batch, length, heads, size = g.size(1, 3), g.size(1), g.pick(1, 3), 8
    x = g.tensor(F32, g.pick([batch, length, heads * size], [batch, heads, length, size]))
    shape = g.pick([1], [batch, length])
    positions, rotated = g.input(g.rng.integers(0, 8, shape), shape), g.pick(None, 4)
    tables = [g.weights(F32, [16, (rotated or size) // 2]) for _ in range(2)]
    partial = {"rotary_embedding_dim": rotated, "num_heads": heads if rotated else None}
    return g.node(op, x, positions, *tables, interleaved=g.pick(None, 1), **partial)


@_generates("MatMulNBits")
def block_matmul(g: Graph, op: str) -> str:
    k, n, bits, block = g.pick(16, 40, 64), g.between(1, 20), g.pick(4, 4, 8), g.pick(16, 32)
    blocks = -(-k // block)
    x = g.tensor(F32, [*g.shape(1, 2, least=1), k], -1, 1)
    packed = g.constant(g.rng.integers(0, 256, [n, blocks, block * bits // 8]), "uint8")
    zeros = g.rng.integers(0, 256, [n, -(-blocks * bits // 8)])
    inputs = [_scale(g, [n, blocks]), g.constant(zeros, "uint8") if g.chance() else "", ""]
    return g.node(op, x, packed, *inputs, _maybe(g, [n]), K=k, N=n, bits=bits, block_size=block)


@_generates("GatherBlockQuantized")
def block_gather(g: Graph, op: str) -> str:
    dtype, rows, width = g.pick("uint8", "uint8", "int4", "uint4"), 20, g.pick(32, 48)
    bits = g.pick(2, 4, 8) if dtype == "uint8" else 4
    per_element = 8 // bits if dtype == "uint8" else 1
    axis, block_axis = (0, 1) if dtype == "uint8" else (g.pick(0, 1), g.pick(0, 1))
    low, high = {"uint8": (0, 256), "int4": (-8, 8), "uint4": (0, 16)}[dtype]
    blocks = [rows, width]
    blocks[block_axis] = -(-blocks[block_axis] // 16)
    data = g.constant(g.rng.integers(low, high, [rows, width // per_element]), dtype)
    zeros = g.rng.integers(low, high, [blocks[0], -(-blocks[1] // per_element)])
    shape = g.shape(0, 2, least=1)
    indices = g.rng.integers(-60, 60, shape).astype(g.pick("int32", "int64"))
    inputs = [g.input(indices, shape), _scale(g, blocks)]
    inputs.append(g.constant(zeros, dtype) if g.chance() else "")
    axes = {"gather_axis": axis, "quantize_axis": block_axis}
    return g.node(op, data, *inputs, bits=bits, block_size=16, **axes)


@_generates("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
def scaled_matmul(g: Graph, op: str) -> str:
    dtype, k, n = g.pick("uint8", "int8"), g.between(1, 40), g.between(1, 20)
    shape, columns = [*g.shape(1, 2, least=1), k], g.pick([], [n])
    weights, scale = _bytes(g, dtype, [k, n], is_weight=True), _scale(g, columns)
    zero, bias = _zero_point(g, dtype, columns) if g.chance() else "", _maybe(g, [n])
    if "Dynamic" in op:
        return g.node(op, g.input(_without_ties(g, shape), shape), weights, scale, zero, bias)
    x_zero = _zero_point(g, "uint8") if g.chance() else ""
    return g.node(op, _bytes(g, "uint8", shape), weights, _scale(g), scale, x_zero, zero, bias)


def _without_ties(g: Graph, shape: Shape) -> Array:
    """Floats that are unlikely to lie halfway between two steps of their quantization."""
    return g.rng.uniform(-1, 1, shape).astype(F32)


@_generates("DynamicQuantizeLSTM")
def quantized_lstm(g: Graph, op: str) -> list[str]:
    direction, dtype = g.pick("forward", "reverse", "bidirectional"), g.pick("uint8", "int8")
    sides, hidden = 2 if direction == "bidirectional" else 1, g.between(2, 5)
    shape, each = [g.size(1, 5), g.size(1, 3), 3], g.pick([sides], [sides, 4 * hidden])
    inputs = [g.input(_without_ties(g, shape), shape)]
    inputs += [_bytes(g, dtype, [sides, rows, 4 * hidden], True) for rows in (3, hidden)]
    inputs += [_maybe(g, [sides, 8 * hidden]), "", "", _maybe(g, [sides, shape[1], hidden]), ""]
    for _ in range(2):
        # onnxruntime accepts only the zero points that its quantizer writes.
        zero = np.full(each, 120 if dtype == "uint8" else 0)
        inputs += [_scale(g, each, 0.005), g.constant(zero, dtype)]
    return g.node_with_outputs(3, op, *inputs, hidden_size=hidden, direction=direction)


@_generates("QGemm", tolerance=1)
def quantized_gemm(g: Graph, op: str) -> str:
    dtype, m, k, n = g.pick("uint8", "int8"), g.size(1), g.between(1, 40), g.between(1, 20)
    flip_a, flip_b, columns = g.pick(None, 1), g.pick(None, 1), g.pick([], [n])
    inputs = [_bytes(g, "uint8", [k, m] if flip_a else [m, k]), _scale(g, size=1)]
    inputs += [_zero_point(g, "uint8"), _bytes(g, dtype, [n, k] if flip_b else [k, n], True)]
    inputs += [_scale(g, columns), _zero_point(g, dtype, columns)]
    inputs.append(g.weights("int32", g.pick([n], [m, n]), -9000, 9000) if g.chance() else "")
    inputs += [_scale(g, size=4), _zero_point(g, "uint8")] if g.chance() else []
    return _as_floats(g, g.node(op, *inputs, transA=flip_a, transB=flip_b, alpha=g.pick(None, 0.5)))


@_generates(
    *["QLinearAdd", "QLinearMul", "QLinearWhere", "QLinearConcat", "QLinearLeakyRelu"],
    *["QLinearSigmoid", "QLinearSoftmax", "QLinearGlobalAveragePool", "QLinearAveragePool"],
    tolerance=1,
)
def qlinear(g: Graph, op: str) -> str:
    dtype, shape = g.pick("uint8", "int8"), g.shape(3, 4, least=2)

    def operand(shape: Shape) -> list[str]:
        return [_bytes(g, dtype, shape), _scale(g), _zero_point(g, dtype)]

    inputs, result = operand(shape), [_scale(g), _zero_point(g, dtype)]
    attributes: dict[str, Any] = {}
    match op.removeprefix(f"{MICROSOFT}QLinear"):
        case "Add" | "Mul":
            inputs += operand(g.broadcastable(shape))
        case "Where":
            inputs = [g.tensor("bool", g.broadcastable(shape)), *inputs, *operand(shape)]
        case "Concat":
            inputs, result = [*result, *inputs, *operand(shape)], []
            attributes = {"axis": g.axes(len(shape))[0]}
        case "LeakyRelu":
            attributes = {"alpha": 0.2}
        case "Softmax":
            result = [g.constant(1 / 256, F32), g.constant(np.iinfo(dtype).min, dtype)]
            attributes = {"opset": g.pick(11, 13), "axis": g.axes(len(shape))[0]}
        case "GlobalAveragePool":
            attributes = {"channels_last": g.pick(0, 1)}
        case "AveragePool":
            attributes = {"kernel_shape": [2] * (len(shape) - 2), "channels_last": g.pick(0, 1)}
    return _as_floats(g, g.node(op, *inputs, *result, **attributes))
