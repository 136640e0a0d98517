"""Short chains of operators, which the compiler fuses: exporters' idioms, and control flow."""

import numpy as np
from onnx import helper, numpy_helper

from .graph import FLOATS, Graph, generates, onnx_type


def _size_of(g: Graph, x: str, axis: int) -> str:
    """A dimension as a scalar, the way that PyTorch exports `x.size(axis)`."""
    return g.node("Gather", g.node("Shape", x), g.constant(axis), axis=0)


def _shape_from(g: Graph, *sizes: str | int) -> str:
    parts = [g.constant([s]) if isinstance(s, int) else g.along("Unsqueeze", s, [0]) for s in sizes]
    return g.node("Concat", *parts, axis=0)


@generates("random_chain", since=13, extremes=False)
def random_chain(g: Graph, op: str) -> list[str]:
    """Each step is continuous, so that a rounding error stays small."""
    dtype, shape = g.pick(*FLOATS), g.shape(1, least=1)
    values = [g.tensor(dtype, shape, -1, 1)]
    for _ in range(g.between(2, 6)):
        x, axis = values[-1], g.between(0, len(shape) - 1)
        step = g.pick("unary", "binary", "binary", "transpose", "reduce", "flip", "join", "product")
        if step == "unary":
            x = g.node(g.pick("Tanh", "Sigmoid", "Relu", "Abs", "Neg", "Softmax"), x)
        elif step == "binary":
            other = g.weights(dtype, g.broadcastable(shape))
            x = g.node(g.pick("Add", "Sub", "Mul", "Max"), *g.pick((x, other), (other, x)))
        elif step == "transpose":
            order = g.choices.sample(range(len(shape)), len(shape))
            x, shape = g.node("Transpose", x, perm=order), [shape[i] for i in order]
        elif step == "reduce":
            x = g.node("Sub", x, g.along(g.pick("ReduceMean", "ReduceMax"), x, [axis]))
        elif step == "flip":
            x = g.node("Slice", x, *(g.constant([v]) for v in (-1, -(2**62), axis, -1)))
        elif step == "join":
            extra = g.tensor(dtype, [*shape[:axis], g.size(), *shape[axis + 1 :]], -1, 1)
            joined = g.node("Concat", extra, x, axis=axis)
            start = g.node("Neg", _shape_from(g, _size_of(g, x, axis)))
            x = g.node("Slice", joined, start, g.constant([2**63 - 1]), g.constant([axis]))
        else:
            inner, shape = shape[-1], [*shape[:-1], g.size(1)]
            x = g.node("MatMul", x, g.weights(dtype, [inner, shape[-1]], -0.5, 0.5))
        values.append(x)
    return values[-1:] + g.pick([], values[1:2])


@generates("integer_chain", since=14)
def integer_chain(g: Graph, op: str) -> str:
    """Casts between integer types wrap, and signedness must survive fusion."""
    shape, types = g.shape(), ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]
    x = g.tensor(g.pick(*types), shape, -100, 100)
    for _ in range(g.between(1, 3)):
        dtype = g.pick(*types)
        x, other = g.node("Cast", x, to=onnx_type(dtype)), g.tensor(dtype, g.broadcastable(shape))
        if g.chance(0.3):
            x = g.node("Where", g.node("Less", x, other), other, x)
        else:
            x = g.node(g.pick("Add", "Sub", "Mul"), x, other)
    return x


@generates("attention_heads", since=9, extremes=False)
def attention_heads(g: Graph, op: str) -> str:
    dtype, heads, width = g.pick(*FLOATS), g.between(1, 3), g.pick(2, 4, 8)
    batch, length = g.size(1, 3), g.size(1, 9)
    x = g.tensor(dtype, [batch, length, heads * width], -1, 1)
    sizes = _size_of(g, x, 0), _size_of(g, x, 1)
    split = g.node("Reshape", x, _shape_from(g, *sizes, g.pick(heads, -1), width))
    q, k = (g.node("Transpose", split, perm=order) for order in ([0, 2, 1, 3], [0, 2, 3, 1]))
    mask = g.along("Unsqueeze", g.tensor("int64", [*g.broadcastable([batch]), length], 0, 1), [0])
    mask = g.node("Reshape", mask, _shape_from(g, -1, 1, 1, sizes[1]))
    hidden = g.node("Sub", g.constant(1, dtype), g.node("Cast", mask, to=onnx_type(dtype)))
    scores = g.node("Add", g.node("MatMul", q, k), g.node("Mul", hidden, g.constant(-9, dtype)))
    mixed = g.node("MatMul", g.node("Softmax", scores, axis=3), q)
    joined = g.node("Transpose", mixed, perm=[0, 2, 1, 3])
    return g.node("Reshape", joined, _shape_from(g, *sizes, heads * width))


@generates("embeddings", since=11)
def embeddings(g: Graph, op: str) -> str:
    """BERT's first layer. A text that is longer than the table of positions is an error."""
    dtype, shape = g.pick(*FLOATS), [g.size(1, 3), g.size(1, 9)]
    ids = g.input(g.indices(shape, 11), shape)
    length = _size_of(g, ids, 1)
    if g.chance():
        positions = g.node("Range", g.constant(0), length, g.constant(1))
    else:
        limits = g.constant([0]), _shape_from(g, length), g.constant([1])
        positions = g.node("Slice", g.constant([range(9)]), *limits)
    words, places = (g.constant(g.array(dtype, [rows, 4]), dtype) for rows in (11, 9))
    return g.node("Add", g.node("Gather", words, ids), g.node("Gather", places, positions))


@generates("torch_expand", since=9)
def torch_expand(g: Graph, op: str) -> str:
    """`x.expand(n, -1, m)`, in which the exporter replaces each -1 with 1."""
    x, like = g.tensor(g.dtype("Expand"), [1, g.size(), 1]), g.tensor("float32", g.shape(2, 2))
    target = _shape_from(g, _size_of(g, like, 0), -1, _size_of(g, like, 1))
    one = numpy_helper.from_array(np.array([1]))
    ones = g.node("ConstantOfShape", g.node("Shape", target), value=one)
    is_kept = g.node("Equal", target, g.node("Mul", ones, g.constant(-1)))
    return g.node("Expand", x, g.node("Where", is_kept, ones, target))


@generates("growing_cache", since=14)
def growing_cache(g: Graph, op: str) -> list[str]:
    """A decoder's step: the cache grows, and the causal mask follows from the lengths."""
    dtype, batch = g.pick(*FLOATS), g.size(1, 3)
    past, new = (g.tensor(dtype, [batch, 2, g.size(least), 4]) for least in (0, 1))
    cache = g.node("Concat", past, new, axis=-2)
    before, total = _size_of(g, past, 2), _size_of(g, cache, 2)
    rows, columns = (g.node("Range", s, total, g.constant(1)) for s in (before, g.constant(0)))
    return [cache, g.node("LessOrEqual", columns, g.along("Unsqueeze", rows, [1]))]


@generates("rotate_half", since=11)
def rotate_half(g: Graph, op: str) -> str:
    x = g.tensor(g.pick(*FLOATS), [*g.shape(0, 2), g.size(2, 9)])
    half = _shape_from(g, g.node("Div", _size_of(g, x, -1), g.constant(2)))
    low = g.node("Slice", x, g.constant([0]), half, g.constant([-1]))
    high = g.node("Slice", x, half, g.constant([2**63 - 1]), g.constant([-1]))
    return g.node("Concat", g.node("Neg", high), low, axis=-1)


@generates("masked_select", since=11)
def masked_select(g: Graph, op: str) -> list[str]:
    """`x[x > 0]` and `x[x > 0] *= -1`, whose sizes depend on the data."""
    x = g.tensor("float32", g.shape(1, 3, least=1))
    where = g.node("Transpose", g.node("NonZero", g.node("Greater", x, g.constant(0, "float32"))))
    chosen = g.node("GatherND", x, where)
    return [chosen, g.node("ScatterND", x, where, g.node("Neg", chosen))]


@generates("dynamic_quantization", since=11, extremes=False)
def dynamic_quantization(g: Graph, op: str) -> list[str]:
    shape = [g.size(1), 8]
    # The range is 255/32, so the scale is exact and no rounding error decides a tie.
    values = g.rng.integers(-128, 128, shape)
    values[0, :2] = -128, 127
    x = g.input(np.array(values / 32, "float32"), shape)
    quantized, scale, zero = g.node_with_outputs(3, "DynamicQuantizeLinear", x)
    weights = g.constant(g.array("uint8", [8, 3], 0, 255), "uint8")
    product = g.node("MatMulInteger", quantized, weights, zero, g.constant(128, "uint8"))
    return [quantized, g.node("Mul", g.node("Cast", product, to=onnx_type("float32")), scale)]


@generates("If", since=11)
def branch(g: Graph, op: str) -> str:
    x = g.tensor(g.pick(*FLOATS, "int64"), g.shape(1, 3))
    if g.chance():
        condition = g.operand(g.array("bool", g.pick([], [1])), "bool")
    else:
        condition = g.node("Equal", _size_of(g, x, 0), g.constant(1))
    changes_shape = g.chance()
    then = g.subgraph([], lambda: [g.node("Add", x, x)])
    otherwise = g.subgraph(
        [], lambda: [g.node("Concat", x, x, axis=0) if changes_shape else g.node("Neg", x)]
    )
    return g.node(op, condition, then_branch=then, else_branch=otherwise)


@generates("Loop", since=11, extremes=False)
def loop(g: Graph, op: str) -> list[str]:
    dtype, shape = g.pick("float32", "int64"), g.shape(1, 2)
    x, style = g.tensor(dtype, shape), g.pick("counted", "conditional", "growing", "collecting")
    step, going, state = (g.name(stem) for stem in ("step", "going", "state"))

    def body() -> list[str]:
        if style == "growing":
            new = g.node("Concat", state, x, axis=0)
        else:
            new = g.node("Add", state, g.node("Cast", step, to=onnx_type(dtype)))
        is_early = style == "conditional"
        goes_on = g.node("Less", step, g.constant(2)) if is_early else g.node("Identity", going)
        return [goes_on, new, *([g.node("Neg", new)] if style == "collecting" else [])]

    ports = [(step, "int64", []), (going, "bool", []), (state, dtype, [None] * len(shape))]
    inputs = [helper.make_tensor_value_info(name, onnx_type(t), dims) for name, t, dims in ports]
    trips = g.operand(g.rng.integers(1 if style == "collecting" else 0, 6))
    if style == "conditional" and g.chance():
        trips = ""
    count, start = 2 if style == "collecting" else 1, g.constant(True, "bool")
    return g.node_with_outputs(count, op, trips, start, x, body=g.subgraph(inputs, body))


@generates("Scan", since=11, extremes=False)
def scan(g: Graph, op: str) -> list[str]:
    width = g.size(1)
    first, rows = g.tensor("float32", [width]), g.tensor("float32", [g.size(1), width])
    names = [g.name("state"), g.name("row")]

    def body() -> list[str]:
        total = g.node("Add", *names)
        return [total, g.node("Neg", total)]

    inputs = [helper.make_tensor_value_info(name, onnx_type("float32"), [None]) for name in names]
    attributes = {"num_scan_inputs": 1, "scan_input_directions": g.pick(None, [1])}
    return g.node_with_outputs(2, op, first, rows, body=g.subgraph(inputs, body), **attributes)
