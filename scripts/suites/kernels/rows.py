"""Softmax, norms, other reductions, and elementwise work."""

from .builder import Builder, exceeds, generator


def _shape(g: Builder, rank: int, axis: int) -> list[int]:
    """A shape whose `axis` is reduced, and so is not empty."""
    length, rows = g.limits(2)
    limits = g.choices.sample([rows, *[g.scale.batch] * (rank - 2)], rank - 1)
    shape = [g.size(0, limit) for limit in limits]
    shape.insert(axis, g.size(1, length))
    g.expect("reduction" if exceeds(shape[axis], 1) else "reduction|elementwise", *shape)
    return shape


def _offset_input(g: Builder, dtype: str, shape: list[int]) -> str:
    """A large mean cancels the digits of a variance that is computed from the mean square."""
    mean = g.pick(0, 0, 2, 2 if dtype.endswith("16") else 1000)
    x = g.tensor(dtype, shape, mean - 2, mean + 2) if mean else g.view(dtype, shape)
    return g.node("Add", x, g.tensor(dtype, shape)) if g.chance(0.3) else x


def _epsilon(dtype: str) -> float:
    return 1e-2 if dtype.endswith("16") else 1e-5


@generator
def softmax(g: Builder) -> list[str]:
    dtype = g.float_type()
    rank = g.between(2, 4)
    axis = g.pick(rank - 1, g.between(0, rank - 1))
    shape = _shape(g, rank, axis)
    form = g.pick("Softmax", "Softmax", "LogSoftmax", "decomposed")
    x = g.view(dtype, shape, high=g.pick(2, 2 if form == "decomposed" else 100))
    if form != "decomposed":
        return g.epilogue(g.node(form, x, axis=g.signed(axis, rank)), dtype, shape)
    powers = g.node("Exp", g.node("Sub", x, g.along("ReduceMax", x, [axis])))
    return [g.node("Div", powers, g.along("ReduceSum", powers, [axis]))]


@generator
def norm(g: Builder) -> list[str]:
    dtype = g.float_type()
    rank = g.between(2, 3)
    axis = g.pick(-1, -1, -1, 1)
    shape = _shape(g, rank, rank - 1) if axis == -1 or rank == 2 else _image(g, g.size(1, 7), 1)
    op = g.pick("LayerNormalization", "RMSNormalization")
    count = 2 if op == "LayerNormalization" and g.chance(0.8) else 1
    affine = [g.weights(dtype, shape[axis:]) for _ in range(count)]
    y = g.node(op, _offset_input(g, dtype, shape), *affine, axis=axis, epsilon=_epsilon(dtype))
    return g.epilogue(y, dtype, shape)


@generator
def decomposed_norm(g: Builder) -> list[str]:
    dtype = g.float_type()
    rank = g.between(2, 4)
    axis = g.pick(rank - 1, rank - 1, 1)
    shape = _shape(g, rank, axis)
    x = _offset_input(g, dtype, shape)
    inner = "float32" if dtype.endswith("16") and g.chance() else dtype
    x = x if inner == dtype else g.cast(x, inner)
    if g.chance():
        x = g.node("Sub", x, g.along("ReduceMean", x, [axis]))
    squares = g.with_scalar("Pow", x, 2, inner) if g.chance() else g.node("Mul", x, x)
    variance = g.along("ReduceMean", squares, [g.signed(axis, rank)])
    deviation = g.node("Sqrt", g.with_scalar("Add", variance, _epsilon(dtype), inner))
    if g.chance():
        y = g.node("Div", x, deviation)
    else:
        y = g.node("Mul", x, g.node("Reciprocal", deviation))
    return g.epilogue(y if inner == dtype else g.cast(y, dtype), dtype, shape, axis)


def _image(g: Builder, channels: int, rank: int) -> list[int]:
    most = g.scale.image if rank == 2 else g.scale.long
    shape = [g.batch(), channels, *(g.size(2, most) for _ in range(rank))]
    g.expect("reduction", *shape)
    return shape


@generator
def group_norm(g: Builder) -> list[str]:
    dtype = g.float_type()
    groups = g.pick(1, 2, 3, 8)
    shape = _image(g, groups * g.pick(1, 2, 4, 5), g.between(1, 2))
    inputs = [_offset_input(g, dtype, shape), *(g.weights(dtype, shape[1:2]) for _ in range(2))]
    op = g.pick("GroupNormalization", "InstanceNormalization")
    return g.epilogue(
        g.node(op, *inputs, num_groups=groups, epsilon=_epsilon(dtype)), dtype, shape, 1
    )


@generator
def long_reduction(g: Builder) -> str:
    """Few results of many terms each, which several workgroups share."""
    op = g.pick("ReduceSum", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceSumSquare", "Softmax")
    # A float16 cannot hold a sum of so many squares.
    dtype = "float32" if op == "ReduceSumSquare" else g.float_type(*["int32"] * (op == "ReduceSum"))
    shape = [g.size(1, 3) for _ in range(g.between(0, 1))]
    axis = g.between(0, len(shape))
    shape.insert(axis, g.size(g.pick(1, 4099, 4099), g.scale.reduction))
    g.expect("reduction" if exceeds(shape[axis], 1) else "reduction|elementwise")
    x = g.view(dtype, shape)
    if op == "Softmax":
        return g.node(op, x, axis=axis)
    return g.along(op, x, g.pick([axis], [*range(len(shape))]), keepdims=g.between(0, 1))


@generator
def elementwise(g: Builder) -> list[str]:
    dtype = g.float_type("int32")
    shape = [g.batch() for _ in range(g.between(0, 1))] + [g.size(0, it) for it in g.limits(2)]
    other = g.tensor(dtype, g.broadcastable(shape))
    g.expect("elementwise", *shape)
    return g.epilogue(
        g.node(g.pick("Add", "Sub", "Mul"), g.view(dtype, shape), other), dtype, shape
    )
