"""Matrix products."""

import math

from .builder import SCALES, Builder, generator, is_static


def sizes(g: Builder, constant_side: int | None) -> list[int]:
    """Rows, depth and columns. A constant on the left (0) or right (1) needs static sizes."""
    limits = g.limits(3)
    if g.scale is SCALES["large"] and g.chance(0.2):
        limits = [70001, 65, 145]
    fixed = [] if constant_side is None else [constant_side, constant_side + 1]
    return [g.size(0, limit, axis in fixed) for axis, limit in enumerate(limits)]


def _factors(
    g: Builder, dtype: str, shapes: list[list[int]], constant_side: int | None
) -> list[str]:
    depths = [1, shapes[0][-1]]
    return [
        g.factor(dtype, shape, side == constant_side and is_static(*shape), depths[side])
        for side, shape in enumerate(shapes)
    ]


@generator
def matmul(g: Builder) -> list[str]:
    dtype = g.float_type("int32")
    constant_side = g.pick(None, None, 0, 1, 1)
    m, k, n = sizes(g, constant_side)
    return _batched(g, dtype, m, k, n, constant_side, [g.batch() for _ in range(g.between(0, 1))])


@generator
def batched_matmul(g: Builder) -> list[str]:
    m, k, n = (g.size(0, g.scale.other // 2 + 1) for _ in range(3))
    batch = [g.batch() for _ in range(g.between(1, 2))]
    return _batched(g, g.float_type("int32"), m, k, n, g.pick(None, None, 0, 1), batch)


def _batched(
    g: Builder, dtype: str, m: int, k: int, n: int, constant_side: int | None, batch: list[int]
) -> list[str]:
    batches = [batch, g.pick(batch, [], g.broadcastable(batch))]
    if constant_side == 0 or (constant_side is None and g.chance(0.3)):
        batches.reverse()
    x = _factors(g, dtype, [[*batches[0], m, k], [*batches[1], k, n]], constant_side)
    g.expect_product(dtype, m, n, k, *batch)
    return g.epilogue(g.node("MatMul", *x), dtype, [*batch, m, n])


@generator
def matrix_vector(g: Builder) -> list[str]:
    dtype = g.float_type()
    constant = g.chance()
    k, n = (g.size(0, limit, constant) for limit in g.limits(2))
    few = g.pick([], [1], [1], [g.between(2, 4)])
    g.expect_product(dtype, 1, n, k)
    if g.chance():
        y = g.node("MatMul", g.factor(dtype, [*few, k]), g.factor(dtype, [k, n], constant, k))
        return g.epilogue(y, dtype, [*few, n])
    y = g.node("MatMul", g.factor(dtype, [n, k], constant, k), g.factor(dtype, [k, *few]))
    return g.epilogue(y, dtype, [n, *few])


@generator
def gemm(g: Builder) -> list[str]:
    dtype = g.float_type()
    constant_side = g.pick(None, 0, 1, 1)
    m, k, n = sizes(g, constant_side)
    flips = {"transA": g.between(0, 1), "transB": g.between(0, 1)}
    a = g.factor(dtype, [k, m] if flips["transA"] else [m, k], constant_side == 0)
    b = g.factor(dtype, [n, k] if flips["transB"] else [k, n], constant_side == 1, k)
    c = g.weights(dtype, g.pick([n], [n], [m, 1], [m, n], [])) if g.chance(0.8) else ""
    y = g.node("Gemm", a, b, c, alpha=g.pick(1.0, 1.0, -0.75), beta=g.pick(1.0, 0.5), **flips)
    g.expect_product(dtype, m, n, k)
    return g.epilogue(y, dtype, [m, n])


@generator
def einsum(g: Builder) -> list[str]:
    """Rows are `m`, columns `n` and the depth `k`. `b`, `c` and `d` are short."""
    dtype = g.pick("float32", "float32", "float16")
    groups = g.pick(
        ["mk", "kn", "mn"],
        ["bmk", "bkn", "bmn"],
        ["bmk", "kcn", "bmcn"],
        ["mdk", "dkn", "mn"],
        ["bcmk", "bckn", "bcmn"],
    )
    left, right, result = ("".join(g.choices.sample(axes, len(axes))) for axes in groups)
    size = {axis: g.size(0, g.scale.other // 2 + 1) for axis in "mkn"}
    size |= {axis: g.size(1, g.scale.batch) for axis in "bcd"}
    depth = math.prod(size[axis] for axis in left if axis not in result)
    constant = g.chance() and is_static(*(size[axis] for axis in right))
    a = g.factor(dtype, [size[axis] for axis in left])
    b = g.factor(dtype, [size[axis] for axis in right], constant, depth)
    g.expect_product(dtype, size["m"], size["n"], size["k"])
    y = g.node("Einsum", a, b, equation=f"{left},{right}->{result}")
    return g.epilogue(y, dtype, [size[axis] for axis in result])


def linear(g: Builder, x: str, dtype: str, depth: int, columns: int) -> str:
    y = g.node("MatMul", x, g.filters(dtype, [depth, columns], depth))
    return g.node("Add", y, g.weights(dtype, [columns])) if g.chance() else y


@generator
def projections(g: Builder) -> list[str]:
    """Products that share an input, as those of queries, keys and values do."""
    dtype = g.float_type()
    rows = [g.batch(), g.size(0, g.scale.long // 2 + 1)]
    k, n = (g.size(1, g.scale.other, fixed=True) for _ in range(2))
    x = g.factor(dtype, [*rows, k])
    g.expect_product(dtype, rows[1], n, k, rows[0])
    if g.chance(0.3):
        return g.node_with_outputs(3, "Split", linear(g, x, dtype, k, 3 * n), axis=2, num_outputs=3)
    widths = [n, *[g.pick(n, n // 2 + 1)] * 2]
    return [y for it in widths for y in g.epilogue(linear(g, x, dtype, k, it), dtype, [*rows, it])]


@generator
def feed_forward(g: Builder) -> str:
    """A transformer's two layers, which may have a gate, with a residual and a norm."""
    dtype = g.float_type()
    rows = g.size(0, g.scale.long)
    width, hidden = (g.size(2, g.scale.other, fixed=True) for _ in range(2))
    x = g.tensor(dtype, [rows, width])
    y = g.activation(linear(g, x, dtype, width, hidden), dtype)
    if g.chance():
        y = g.node("Mul", y, linear(g, x, dtype, width, hidden))
    y = g.node("Add", x, linear(g, y, dtype, hidden, width))
    g.expect_product(dtype, rows, hidden, width)
    if g.chance():
        return y
    return g.node("LayerNormalization", y, g.weights(dtype, [width]), axis=-1, epsilon=1e-2)
