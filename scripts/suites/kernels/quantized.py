"""Products of 8-bit integers, whose sums must be exact."""

import math

import numpy as np

from . import convolutions, products
from .builder import Builder, generator, is_static


def _types(g: Builder) -> list[str]:
    """Consecutive seeds take each pair of signs in turn."""
    return [("uint8", "int8")[g.seed >> bit & 1] for bit in (1, 0)]


def _zero_point(g: Builder, dtype: str, count: int | None = None) -> str:
    """No zero point, one for the tensor, or one for each of `count` columns."""
    shape = [count] if count is not None and g.chance() else []
    return g.weights(dtype, shape) if g.chance(0.8) else ""


def _operands(g: Builder, types: list[str]) -> tuple[list[str], list[int], int]:
    """Returns the two factors, the result's shape and the depth."""
    constant_side = g.pick(None, 1, 1)
    m, k, n = products.sizes(g, constant_side)
    batch = [g.batch() for _ in range(g.between(0, 1))]
    right = [*batch, k, n] if constant_side is None and g.chance() else [k, n]
    g.expect_product("int8", m, n, k, *batch)
    factors = [g.view(types[0], [*batch, m, k]), g.view(types[1], right, constant_side == 1)]
    return factors, [*batch, m, n], k


@generator
def matmul_integer(g: Builder) -> str:
    types = _types(g)
    factors, shape, _ = _operands(g, types)
    zero_points = _zero_point(g, types[0]), _zero_point(g, types[1], shape[-1])
    y = g.node("MatMulInteger", *factors, *zero_points)
    return g.node("Add", y, g.weights("int32", shape[-1:])) if g.chance(0.3) else y


@generator
def qlinear_matmul(g: Builder) -> str:
    types = _types(g)
    (a, b), shape, depth = _operands(g, types)
    columns = g.pick([], shape[-1:])
    left = [a, g.weights("float32", [], 0.5, 1), g.weights(types[0], [])]
    right = [b, g.weights("float32", columns, 0.5, 1), g.weights(types[1], columns)]
    # Some results saturate, and most do not.
    scale = np.array(100 * math.sqrt(depth + 1), np.float32)
    scale_name = g.constant(scale, "float32") if is_static(depth) else g.input(scale)
    return g.node("QLinearMatMul", *left, *right, scale_name, g.weights(g.pick(*types), []))


@generator
def dynamic_quantize(g: Builder) -> list[str]:
    """A layer as onnxruntime's dynamic quantization writes it."""
    dtype = _types(g)[1]
    m, k, n = products.sizes(g, constant_side=1)
    x = g.finite("float32", [m, k], *g.pick((-2, 2), (-0.3, 3), (0.5, 2), (-2, -1)))
    x, x_scale, x_zero = g.node_with_outputs(3, "DynamicQuantizeLinear", x)
    sums = g.node("MatMulInteger", x, g.fixed(dtype, [k, n]), x_zero, _zero_point(g, dtype, n))
    scale = g.node("Mul", x_scale, g.weights("float32", g.pick([], [n]), 1e-4, 1e-3))
    g.expect_product("int8", m, n, k)
    return g.epilogue(g.node("Mul", g.cast(sums, "float32"), scale), "float32", [m, n])


@generator
def conv_integer(g: Builder) -> str:
    types = _types(g)
    window = convolutions.Window.random(g)
    groups = g.pick(1, 1, 2)
    inputs, outputs = (convolutions.channels(g, groups) for _ in range(2))
    shape = [g.batch(), inputs * groups, *window.image(g)]
    factors = g.view(types[0], shape), g.weights(types[1], [outputs * groups, inputs, *window.taps])
    zero_points = _zero_point(g, types[0]), _zero_point(g, types[1], outputs * groups)
    result = [shape[0], outputs * groups, *window.positions(g, shape[2:])]
    convolutions.expect(g, "int8", result, groups, inputs * math.prod(window.taps))
    return g.node("ConvInteger", *factors, *zero_points, group=groups, **window.attributes)
