"""The layers of neural networks: products, windows, normalizations, resizing and recurrences."""

from typing import Any

from .graph import FLOATS, Graph, generates


@generates("MatMul", extremes=False)
def matmul(g: Graph, op: str) -> str:
    dtype, batch = g.dtype(op), g.shape(0, 2)
    m, k, n = (g.size(0, g.pick(7, 7, 70)) for _ in range(3))
    left, right = g.pick((batch, g.broadcastable(batch)), (g.broadcastable(batch), batch))
    a = g.tensor(dtype, [k] if g.chance(0.15) else [*left, m, k], -1, 1)
    return g.node(op, a, g.weights(dtype, [k] if g.chance(0.15) else [*right, k, n]))


@generates("MatMulInteger")
def integer_matmul(g: Graph, op: str) -> str:
    # onnxruntime saturates the products of uint8 and int8 on some processors.
    dtype, (m, k, n) = g.pick("uint8", "int8"), (g.size(1, 20) for _ in range(3))
    a = g.tensor(dtype, [*g.shape(0, 1, least=1), m, k], -127, 127)
    zeros = [g.weights(dtype, shape, -99, 99) if g.chance() else "" for shape in ([], [n])]
    return g.node(op, a, g.weights(dtype, [k, n], -127, 127), *zeros)


@generates("Gemm", extremes=False)
def gemm(g: Graph, op: str) -> str:
    dtype, (m, k, n) = g.dtype(op, FLOATS), (g.size(0, g.pick(7, 40)) for _ in range(3))
    flip_a, flip_b = g.pick(None, 1), g.pick(None, 1)
    a = g.tensor(dtype, [k, m] if flip_a else [m, k], -1, 1)
    b = g.weights(dtype, [n, k] if flip_b else [k, n])
    c = g.weights(dtype, g.broadcastable([m, n])) if g.opset < 11 or g.chance(0.7) else ""
    alpha, beta = g.pick(None, 0.5, -2.0), g.pick(None, 0.0, 0.25)
    return g.node(op, a, b, c, transA=flip_a, transB=flip_b, alpha=alpha, beta=beta)


@generates("Einsum", extremes=False)
def einsum(g: Graph, op: str) -> str:
    equation = g.pick(
        *["ij,jk->ik", "bhqd,bhkd->bhqk", "bij, bjk -> bik", "...ij,...jk->...ik", "i,j->ij"],
        *["ij->ji", "ij->i", "ii->i", "ii", "i,i", "ji,kj", "ij,jk,kl->il", "bchw,bkc->bkhw"],
    )
    dtype = g.dtype(op, [*FLOATS, "int64"])
    terms = equation.partition("->")[0].replace("...", "yz").replace(" ", "").split(",")
    sizes = {letter: g.size(1, 5) for letter in sorted(set("".join(terms)))}
    operands = [g.tensor(dtype, [sizes[letter] for letter in term], -1, 1) for term in terms]
    return g.node(op, *operands, equation=equation)


def sliding_window(g: Graph, can_dilate: bool) -> tuple[list[int], dict[str, Any]]:
    """The spatial sizes of an input, and the attributes of a window that fits it."""
    kernel = [g.between(1, 3) for _ in range(g.pick(1, 2, 2, 2, 3))]
    padding = g.pick(None, None, None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    is_same = padding in ("SAME_UPPER", "SAME_LOWER")
    dilations = [g.pick(1, 1, 2) if can_dilate and not is_same else 1 for _ in kernel]
    # A stride past the window would make the padding of SAME negative.
    strides = [g.between(1, size if is_same else 3) for size in kernel]
    pads = [g.between(0, size - 1) for size in kernel * 2]
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True)]
    return [g.size(span, 9) for span in spans], {
        "kernel_shape": kernel,
        "auto_pad": padding,
        "dilations": dilations if max(dilations) > 1 else None,
        "strides": g.pick(strides, strides, None),
        "pads": g.pick(pads, pads, None) if padding in (None, "NOTSET") else None,
    }


@generates("Conv", "ConvTranspose", extremes=False)
def convolution(g: Graph, op: str) -> str:
    dtype, (sizes, window) = g.dtype(op), sliding_window(g, can_dilate=True)
    groups, inputs, outputs = g.pick(1, 1, 2, 3), g.pick(1, 2, 3), g.pick(1, 2, 4)
    channels = [groups * outputs, inputs] if op == "Conv" else [groups * inputs, outputs]
    x = g.tensor(dtype, [g.size(0, 3), groups * inputs, *sizes], -1, 1)
    weights = g.weights(dtype, channels + window["kernel_shape"])
    bias = g.weights(dtype, [groups * outputs]) if g.chance() else ""
    if window["strides"] and window["pads"] and g.chance():
        window["output_padding"] = [g.between(0, stride - 1) for stride in window["strides"]]
    if g.chance(0.3):
        del window["kernel_shape"]
    return g.node(op, x, weights, bias, group=g.pick(None, 1) if groups == 1 else groups, **window)


@generates("MaxPool", "AveragePool", "LpPool", extremes=False)
def pool(g: Graph, op: str) -> list[str]:
    sizes, window = sliding_window(g, g.has_attribute(op, "dilations"))
    x = g.tensor(g.dtype(op), [g.size(0, 3), g.size(1, 4), *sizes])
    if window["auto_pad"] in (None, "NOTSET"):
        window["ceil_mode"] = g.pick(None, 1)
    count = 2 if op == "MaxPool" and g.opset >= 8 and g.chance(0.25) else 1
    window |= {"count_include_pad": g.pick(None, 1), "p": g.pick(None, 1, 3)}
    return g.node_with_outputs(count, op, x, storage_order=g.pick(None, None, 1), **window)


@generates("GlobalAveragePool", "GlobalMaxPool", extremes=False)
def global_pool(g: Graph, op: str) -> str:
    return g.node(op, g.tensor(g.dtype(op), g.shape(3, 5, least=1)))


@generates("BatchNormalization", "InstanceNormalization", "LRN", extremes=False)
def channel_normalization(g: Graph, op: str) -> str:
    dtype = g.dtype(op)
    rank = {"BatchNormalization": g.between(2, 4), "LRN": 4}.get(op, g.between(3, 4))
    shape = g.shape(rank, rank, least=1)
    x = g.tensor(dtype, shape)
    if op == "LRN":
        return g.node(op, x, size=g.pick(1, 3, 5), alpha=g.pick(None, 0.5), bias=g.pick(None, 2.0))
    parameters = [g.weights(dtype, shape[1:2]) for _ in range(2)]
    if op == "BatchNormalization":
        parameters += [g.weights(dtype, shape[1:2]), g.weights(dtype, shape[1:2], 0.1, 2)]
    return g.node(op, x, *parameters, epsilon=g.pick(None, 0.01))


@generates("GroupNormalization", since=21, extremes=False)
def group_normalization(g: Graph, op: str) -> str:
    dtype, groups = g.dtype(op), g.between(1, 3)
    channels = groups * g.between(1, 3)
    x = g.tensor(dtype, [g.size(1, 3), channels, *g.shape(1, 2, least=2)])
    if g.chance(0.4):  # As PyTorch exports it.
        rows = g.node("Reshape", x, g.constant([0, groups, -1]))
        rows = g.node(
            "InstanceNormalization", rows, *(g.weights(dtype, [groups]) for _ in range(2))
        )
        return g.node("Reshape", rows, g.node("Shape", x))
    scale, bias = (g.weights(dtype, [channels]) for _ in range(2))
    return g.node(op, x, scale, bias, num_groups=groups, epsilon=g.pick(None, 0.01))


@generates("LayerNormalization", "RMSNormalization", extremes=False)
def layer_normalization(g: Graph, op: str) -> list[str]:
    dtype, shape = g.dtype(op), [*g.shape(0, 3, least=1), g.size(4, 70)]
    axis, is_layer = g.between(0, len(shape) - 1), op == "LayerNormalization"
    x, scale = g.tensor(dtype, shape), g.weights(dtype, shape[axis:])
    bias = g.weights(dtype, shape[axis:]) if is_layer and g.chance(0.7) else ""
    count = 3 if is_layer and g.chance(0.2) else 1
    signed, epsilon = g.signed(axis, len(shape)), g.pick(None, 0.01)
    return g.node_with_outputs(count, op, x, scale, bias, axis=signed, epsilon=epsilon)


@generates("LpNormalization", extremes=False)
def norm(g: Graph, op: str) -> str:
    shape = g.shape(1, least=1)
    x = g.tensor(g.dtype(op), shape)
    return g.node(op, x, axis=g.pick(None, *g.axes(len(shape))), p=g.pick(None, 1, 2))


@generates("Resize", extremes=False)
def resize(g: Graph, op: str) -> str:
    mode = g.pick(None, "nearest", "linear", "linear", *["cubic"] * (g.opset >= 11))
    rank = 2 if mode == "cubic" else g.pick(1, 2, 2, 3)
    outer = [g.size(1, 3), g.size(1, 3)]
    dtype = g.dtype(op, FLOATS if mode in ("linear", "cubic") else [*FLOATS, "uint8", "int32"])
    x = g.tensor(dtype, outer + [g.size(2) for _ in range(rank)])
    factors = [g.pick(2, 2, 3, 1, 1.5, 0.5, 0.75) for _ in range(rank)]
    if g.opset == 10:
        return g.node(op, x, g.operand([1, 1, *factors], "float32"), mode=mode)
    axes = list(range(2, 2 + rank)) if g.has_attribute(op, "axes") and g.chance(0.3) else None
    absent = g.constant([], "float32") if g.opset < 13 else ""
    if g.chance():
        target = [g.operand(([] if axes else [1, 1]) + factors, "float32")]
    else:
        target = [absent, g.sizes(([] if axes else outer) + [g.size(1, 12) for _ in factors])]
    return g.node(
        op,
        *[x, absent, *target],
        mode=mode,
        axes=axes,
        coordinate_transformation_mode=g.pick(
            None, "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"
        ),
        nearest_mode=g.pick(None, "floor", "floor", "ceil", "round_prefer_ceil"),
        cubic_coeff_a=g.pick(None, -0.5),
        exclude_outside=g.pick(None, 1) if mode == "cubic" else None,
    )


@generates("RNN", "GRU", "LSTM", extremes=False)
def recurrence(g: Graph, op: str) -> list[str]:
    direction = g.pick(None, "forward", "reverse", "bidirectional")
    sides, hidden, features = 2 if direction == "bidirectional" else 1, g.between(1, 5), 3
    rows, steps, batch = hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[op], g.size(1, 5), g.size(1, 3)
    inputs = [g.tensor("float32", [steps, batch, features], -1, 1)]
    inputs += [g.weights("float32", [sides, rows, width]) for width in (features, hidden)]
    inputs.append(g.weights("float32", [sides, 2 * rows]) if g.chance(0.7) else "")
    lengths = g.rng.integers(1, steps + 1, batch, "int32")
    inputs.append(g.input(lengths, [batch]) if g.chance(0.2) else "")
    states = 2 if op == "LSTM" else 1
    inputs += [
        g.weights("float32", [sides, batch, hidden]) if g.chance() else "" for _ in range(states)
    ]
    attributes = {"direction": direction, "linear_before_reset": g.pick(None, 1)}
    return g.node_with_outputs(1 + states, op, *inputs, hidden_size=hidden, **attributes)


@generates("Attention", extremes=False)
def attention(g: Graph, op: str) -> str:
    dtype, width, shared_heads = g.pick("float32", "float32", "float16"), g.pick(4, 8), g.pick(1, 2)
    batch, queries, keys = g.size(1, 3), g.size(1), g.size(1)
    q = g.tensor(dtype, [batch, shared_heads * g.pick(1, 2), queries, width], -1, 1)
    k, v = (g.tensor(dtype, [batch, shared_heads, keys, width], -1, 1) for _ in range(2))
    mask = g.tensor(dtype, [queries, keys]) if g.chance() else ""
    return g.node(op, q, k, v, mask, is_causal=g.pick(None, 1), scale=g.pick(None, 0.25))
