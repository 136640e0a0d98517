"""Attention, as exporters spell it out and as an operator."""

from dataclasses import dataclass

import numpy as np

from ..generators.graph import Shape, Values
from ..tensors import Array
from .builder import Builder, exceeds, generator, is_static
from .estimates import float_limits


@dataclass(frozen=True)
class Sizes:
    batch: int
    groups: int  # The heads of keys and values.
    sharing: int  # The heads of queries in each group.
    queries: int
    past: int | None  # The keys in the cache, if there is one.
    new: int
    keys: int
    features: int
    value_features: int

    @staticmethod
    def random(g: Builder, dtype: str) -> "Sizes":
        """Also requires the fused kernel, on the targets that have one for these sizes."""
        batch = g.size(0, 2)
        most = min(g.scale.long, 1025)
        queries = 1 if g.chance(0.25) else g.size(0, g.pick(most, g.scale.other))
        past = g.size(0, most) if g.chance(0.35) else None
        new = queries if past is not None or g.chance() else g.size(0, most)
        keys = new if past is None else g.derived(past + new, past, new)
        widths = [it for it in (8, 16, 17, 32, 32, 40, 64, 64, 80, 128, 160) if it <= g.scale.other]
        features = g.pick(*widths)
        value_features = g.pick(features, features, g.pick(*widths))
        widest = max(features, value_features)
        # Wide heads do not fit in the shared memory that Vulkan guarantees.
        unless = [*g.iree_products(dtype), "vulkan" if widest > 40 else ""]
        unless += [] if exceeds(queries, 4) else ["local"]
        if dtype != "float64" and widest <= 128 and exceeds(keys, 1):
            g.expect("attention", batch, queries, unless=unless)
        heads = g.between(1, min(g.scale.batch, 3)), g.pick(1, 1, 2, min(g.scale.batch, 3))
        return Sizes(batch, *heads, queries, past, new, keys, features, value_features)

    @property
    def heads(self) -> int:
        return self.groups * self.sharing

    def mask_shape(self, g: Builder) -> list[int]:
        outer = g.pick([], [self.batch, 1], [self.batch, self.heads], [1, self.heads])
        return [*outer, g.pick(self.queries, self.queries, 1), self.keys]


def _visible(g: Builder, shape: Shape) -> Array:
    """Some rows have no visible key, and some have only early or only late ones."""
    start, end = np.sort(g.rng.integers(0, shape[-1] + 1, (2, *shape[:-1], 1)), axis=0)
    keys = np.arange(shape[-1])
    masks = [g.rng.random(shape) < 0.7, keys < end, keys >= start, np.zeros(shape, bool)]
    return np.asarray(np.choose(g.rng.choice(4, end.shape, p=[0.4, 0.25, 0.25, 0.1]), masks))


def _hidden_score(g: Builder, dtype: str) -> float:
    return g.pick(-np.inf, -np.inf, -10000, float(float_limits(dtype).min))


def _additive_mask(g: Builder, dtype: str, shape: Shape) -> str:
    bias = g.rng.uniform(0.1, 1, shape) * g.pick(0, 1)
    return g.input(np.where(_visible(g, shape), bias, _hidden_score(g, dtype)).astype(dtype), shape)


def _amplitude(g: Builder, dtype: str) -> float:
    """Large scores overflow a softmax that fails to subtract its maximum."""
    return 60 if dtype in ("float32", "float64") and g.values is Values.TIES else 1.7


def _heads(g: Builder, dtype: str, shape: list[int], high: float = 1.7) -> str:
    """`[batch, heads, sequence, features]`, which may be stored as a projection's result is."""
    batch, heads, length, features = shape
    if g.chance(0.4):
        return g.tensor(dtype, shape, -high, high)
    x = g.tensor(dtype, [batch, length, heads * features], -high, high)
    return g.node("Transpose", g.reshape(x, 0, 0, heads, features), perm=[0, 2, 1, 3])


def _size_of(g: Builder, x: str, axis: int) -> str:
    return g.node("Shape", x, start=axis, end=axis + 1)


def _shared(g: Builder, x: str, s: Sizes, features: int) -> str:
    """Repeats each group's head for the queries' heads."""
    if s.sharing == 1:
        return x
    repeats = g.constant([1, 1, s.sharing, 1, 1])
    expanded = g.node("Expand", g.node("Unsqueeze", x, g.constant([2])), repeats)
    parts = [_size_of(g, x, 0), g.constant([s.heads]), _size_of(g, x, 2), g.constant([features])]
    return g.node("Reshape", expanded, g.node("Concat", *parts, axis=0), allowzero=1)


def _masked(g: Builder, scores: str, dtype: str, s: Sizes) -> str:
    hidden = _hidden_score(g, dtype)
    match g.pick("none", "additive", "additive", "boolean", "causal", "causal"):
        case "additive":
            return g.node("Add", scores, _additive_mask(g, dtype, s.mask_shape(g)))
        case "boolean":
            shape = s.mask_shape(g)
            visible = g.input(_visible(g, shape), shape)
            if g.chance():
                return g.node("Where", visible, scores, g.constant(hidden, dtype))
            bias = g.node("Where", visible, g.constant(0, dtype), g.constant(hidden, dtype))
            return g.node("Add", scores, bias)
        case "causal" if is_static(s.queries, s.keys) and g.chance():
            visible = g.constant(np.tri(s.queries, s.keys, s.past or 0), "bool")
            return g.node("Where", visible, scores, g.constant(hidden, dtype))
        case "causal":
            full = g.node(
                "Expand", g.constant(hidden, dtype), g.node("Shape", scores, start=2, end=4)
            )
            return g.node("Add", scores, g.node("Trilu", full, g.constant(1), upper=1))
    return scores


@generator
def attention(g: Builder) -> list[str]:
    dtype = g.float_type()
    s = Sizes.random(g, dtype)
    q = _heads(g, dtype, [s.batch, s.heads, s.queries, s.features], _amplitude(g, dtype))
    caches = []
    sides = []
    for features in s.features, s.value_features:
        x = _heads(g, dtype, [s.batch, s.groups, s.new, features])
        if s.past is not None:
            x = g.node("Concat", g.tensor(dtype, [s.batch, s.groups, s.past, features]), x, axis=2)
            caches.append(x)
        sides.append(_shared(g, x, s, features))
    k = g.node("Transpose", sides[0], perm=[0, 1, 3, 2])
    scaling = g.pick("queries", "both", "Mul", "Div")
    if scaling == "queries":
        q = g.with_scalar("Mul", q, s.features**-0.5, dtype)
    elif scaling == "both":
        q, k = (g.with_scalar("Mul", x, s.features**-0.25, dtype) for x in (q, k))
    scores = g.node("MatMul", q, k)
    if power := {"Mul": -0.5, "Div": 0.5}.get(scaling):
        scores = g.with_scalar(scaling, scores, s.features**power, dtype)
    scores = _masked(g, scores, dtype, s)
    if dtype.endswith("16") and g.chance():
        weights = g.cast(g.node("Softmax", g.cast(scores, "float32"), axis=-1), dtype)
    else:
        weights = g.node("Softmax", scores, axis=g.pick(-1, 3))
    if g.chance(0.35):
        weights = g.node("Where", g.node("IsNaN", weights), g.constant(0, dtype), weights)
    y = g.node("MatMul", weights, sides[1])
    if g.chance(0.3):
        return g.epilogue(y, dtype, [s.batch, s.heads, s.queries, s.value_features]) + caches
    y = g.node("Transpose", y, perm=[0, 2, 1, 3])
    return [g.reshape(y, 0, 0, s.heads * s.value_features), *caches]


@generator
def attention_operator(g: Builder) -> list[str]:
    dtype = g.float_type()
    s = Sizes.random(g, dtype)
    is_merged = g.chance()

    def operand(heads: int, length: int, features: int, high: float = 1.7) -> str:
        if is_merged:
            return g.tensor(dtype, [s.batch, length, heads * features], -high, high)
        return _heads(g, dtype, [s.batch, heads, length, features], high)

    widths = s.features, s.value_features
    inputs = [operand(s.heads, s.queries, s.features, _amplitude(g, dtype))]
    inputs += [operand(s.groups, s.new, features) for features in widths]
    shape = s.mask_shape(g)
    match g.pick("none", "additive", "boolean"):
        case "additive":
            inputs.append(_additive_mask(g, dtype, shape))
        case "boolean":
            inputs.append(g.input(_visible(g, shape), shape))
        case _:
            inputs.append("")
    if s.past is not None:
        inputs += [g.tensor(dtype, [s.batch, s.groups, s.past, features]) for features in widths]
    return g.node_with_outputs(
        1 if s.past is None else 3,
        "Attention",
        *inputs,
        is_causal=g.between(0, 1),
        scale=g.pick(None, 0.125),
        softcap=g.pick(None, None, None, 5.0),
        **({"q_num_heads": s.heads, "kv_num_heads": s.groups} if is_merged else {}),
    )
