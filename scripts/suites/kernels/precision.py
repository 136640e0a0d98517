"""Models whose error is compared with that of a plain float32 loop.

Consecutive seeds take each depth in turn. Even calls have inputs around zero. Odd calls have only
positive inputs, in whose sums a bias of the rounding accumulates.
"""

from ..generators.graph import Shape
from .builder import Builder, Generator, is_static
from .convolutions import Window

DEPTHS = [8, 16, 32, 72, 144, 576, 1152, 4608]


def _depth(g: Builder, may_be_dynamic: bool = True) -> int:
    if g.chance(0.3) and may_be_dynamic:
        return g.dynamic(DEPTHS[(g.seed + g.call // 2 * 3) % len(DEPTHS)])
    return DEPTHS[g.seed % len(DEPTHS)]


def _input(g: Builder, shape: Shape) -> str:
    return g.finite("float32", shape, 0 if g.call % 2 else -1, 1)


def _weights(g: Builder, shape: Shape) -> str:
    if g.chance() and is_static(*shape):
        return g.fixed("float32", shape, g.pick(0, -1), 1)
    return _input(g, shape)


def product(g: Builder) -> str:
    k = _depth(g)
    m, n = g.pick((64, 64), (64, 64), (129, 96), (1, 1000))
    g.expect_product("float32", m, n, k)
    return g.node("MatMul", _input(g, [m, k]), _weights(g, [k, n]))


def convolution(g: Builder) -> str:
    depth = _depth(g, may_be_dynamic=False)
    window = Window.padded(2, 1 if depth % 9 else 3)
    channels = depth // window.taps[0] ** 2
    x = _input(g, [1, channels, 14, 14])
    g.expect_product("float32", 14 * 14, 32, depth)
    return g.node(
        "Conv", x, _weights(g, [32, channels, *window.taps]), group=1, **window.attributes
    )


def attention(g: Builder) -> str:
    keys = _depth(g)
    features = g.pick(16, 32)
    q, k, v = (_input(g, [1, 2, length, features]) for length in (33, keys, keys))
    scores = g.node("MatMul", q, g.node("Transpose", k, perm=[0, 1, 3, 2]))
    weights = g.node("Softmax", g.with_scalar("Mul", scores, features**-0.5, "float32"), axis=-1)
    g.expect("attention", unless=g.iree_products("float32"))
    return g.node("MatMul", weights, v)


GENERATORS: dict[str, Generator] = {it.__name__: it for it in (product, convolution, attention)}
