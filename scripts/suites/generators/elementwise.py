"""Operators that compute each element from the same position of their broadcast inputs."""

import numpy as np

from .graph import FLOATS, INTEGERS, TYPES, Graph, generates, onnx_type

_DOMAINS = {"Acos": (-1, 1), "Asin": (-1, 1), "Atanh": (-0.9, 0.9), "Acosh": (1, 9)}
_DOMAINS |= {"Log": (0.01, 9), "Sqrt": (0, 9), "Tan": (-1.4, 1.4)}


def _broadcast_inputs(g: Graph, *dtypes: str) -> list[str]:
    shape = g.shape()
    shapes = [shape, *(g.broadcastable(shape) for _ in dtypes[1:])]
    g.choices.shuffle(shapes)
    return [g.tensor(dtype, own) for dtype, own in zip(dtypes, shapes, strict=True)]


@generates("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Reciprocal", "Sqrt", "Exp", "Log")
@generates("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh")
@generates("Erf", "Tanh", "Sigmoid", "Relu", "Softplus", "Softsign", "HardSwish", "Mish")
@generates("Not", "BitwiseNot", "IsNaN", "Identity")
def unary(g: Graph, op: str) -> str:
    dtype = g.dtype(op, FLOATS if op == "Erf" else TYPES)
    return g.node(op, g.tensor(dtype, g.shape(), *_DOMAINS.get(op, (-4, 4))))


@generates("LeakyRelu", "Elu", "Selu", "Celu", "HardSigmoid", "ThresholdedRelu", "Gelu", "IsInf")
def unary_with_attributes(g: Graph, op: str) -> str:
    return g.node(
        op,
        g.tensor(g.dtype(op), g.shape()),
        alpha=g.pick(None, 0.125, 1.5),
        beta=g.pick(None, 0.25),
        gamma=g.pick(None, 2.0),
        approximate=g.pick(None, "none", "tanh"),
        detect_negative=g.pick(None, 0),
        detect_positive=g.pick(None, 0),
    )


@generates("Add", "Sub", "Mul", "And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
@generates("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
def binary(g: Graph, op: str) -> str:
    dtype = g.dtype(op)
    return g.node(op, *_broadcast_inputs(g, dtype, dtype))


@generates("Div", "Mod")
def division(g: Graph, op: str) -> str:
    dtype = g.dtype(op)
    a, b = _broadcast_inputs(g, dtype, dtype)
    if dtype in INTEGERS:
        # Dividing by zero is undefined, and so is dividing the least integer by -1.
        divisor = g.inputs[b]
        divisor[(divisor == 0) | (divisor == -1)] = 3
    return g.node(op, a, b, fmod=1 if dtype in FLOATS else g.pick(None, 0, 1))


@generates("BitShift")
def shift(g: Graph, op: str) -> str:
    dtype = g.dtype(op, [name for name in INTEGERS if name[0] == "u"])
    x, amount = _broadcast_inputs(g, dtype, dtype)
    g.inputs[amount] %= 8 * np.dtype(dtype).itemsize
    return g.node(op, x, amount, direction=g.pick("LEFT", "RIGHT"))


@generates("Pow")
def power(g: Graph, op: str) -> str:
    dtype, shape = g.dtype(op), g.shape()
    exponent_type = g.dtype(op, parameter=1) if g.opset >= 12 and g.chance(0.3) else dtype
    if dtype in INTEGERS or exponent_type in INTEGERS:
        # Small whole numbers, since ONNX does not define an integer power that overflows.
        base = g.input(np.array(g.rng.integers(-5, 6, shape), dtype), shape)
        return g.node(op, base, g.operand(g.rng.integers(0, 5, shape[-1:]), exponent_type))
    if g.chance():
        exponent = g.constant(g.pick(2, 3, 0.5, -0.5, -1, -2, 0, 1, 1.5), exponent_type)
        return g.node(op, g.tensor(dtype, shape), exponent)
    return g.node(op, *_broadcast_inputs(g, dtype, exponent_type))


@generates("Max", "Min", "Sum", "Mean", since=8)
def variadic(g: Graph, op: str) -> str:
    return g.node(op, *_broadcast_inputs(g, *[g.dtype(op)] * g.between(1, 4)))


@generates("Where")
def where(g: Graph, op: str) -> str:
    dtype = g.dtype(op, parameter=1)
    return g.node(op, *_broadcast_inputs(g, "bool", dtype, dtype))


@generates("PRelu")
def parametric_relu(g: Graph, op: str) -> str:
    dtype, shape = g.dtype(op), g.shape(1)
    return g.node(op, g.tensor(dtype, shape), g.weights(dtype, g.broadcastable(shape)))


@generates("Clip")
def clip(g: Graph, op: str) -> str:
    dtype = g.dtype(op)
    x = g.tensor(dtype, g.shape())
    low, high = g.pick(None, 0.0, 1.0, 3.0), g.pick(None, 2.0, 6.0)
    if g.has_attribute(op, "min"):
        return g.node(op, x, min=low, max=high)
    return g.node(
        op, x, *("" if limit is None else g.operand(limit, dtype) for limit in (low, high))
    )


@generates("Cast", "CastLike")
def cast(g: Graph, op: str) -> str:
    source, target = g.pick(*TYPES), g.pick(*TYPES)
    x = g.tensor(source, g.shape(), -120, 120) if g.chance() else g.tensor(source, g.shape())
    if source in FLOATS and target in INTEGERS:
        # ONNX does not define the result for a float that the integer type cannot hold.
        limited = np.clip(np.nan_to_num(g.inputs[x]), 0 if target[0] == "u" else -120, 120)
        g.inputs[x] = np.asarray(limited)
    if op == "Cast":
        return g.node(op, x, to=onnx_type(target))
    return g.node(op, x, g.weights(target, [1]))


@generates("Dropout")
def dropout(g: Graph, op: str) -> str:
    x = g.tensor(g.dtype(op), g.shape())
    if g.has_attribute(op, "ratio"):
        return g.node(op, x, ratio=0.3)
    return g.node(op, x, g.operand(0.3, "float32"), g.constant(False, "bool") if g.chance() else "")


def _scale_and_zero(g: Graph, op: str, dtype: str, shape: list[int]) -> tuple[str, str, int | None]:
    axis = g.between(0, len(shape) - 1)
    per_axis = g.has_attribute(op, "axis") and g.chance()
    sizes = [shape[axis]] if per_axis else []
    # Powers of two, so that no rounding of the quotient decides a tie.
    scale = g.input(np.array(2.0 ** g.rng.integers(-6, 2, sizes), "float32"), sizes)
    zero = g.weights(dtype, sizes, -9, 9)
    return scale, zero, g.signed(axis, len(shape)) if per_axis else None


@generates("QuantizeLinear", "DequantizeLinear", extremes=False)
def quantization(g: Graph, op: str) -> str:
    dtype, shape = g.pick("int8", "uint8"), g.shape(1, least=1)
    scale, zero, axis = _scale_and_zero(g, op, dtype, shape)
    x = g.tensor("float32", shape) if op == "QuantizeLinear" else g.tensor(dtype, shape, -127, 127)
    return g.node(op, x, scale, zero, axis=axis)
