"""Convolutions, in one and two dimensions.

Filters are always finite, because ONNX does not say whether padding times infinity is NaN.
"""

import math
from dataclasses import dataclass
from typing import Any

from .builder import Builder, generator


@dataclass(frozen=True)
class Window:
    taps: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[int]

    @staticmethod
    def padded(rank: int, taps: int, stride: int = 1) -> "Window":
        """The window that keeps an image's size if its stride is 1."""
        return Window([taps] * rank, [stride] * rank, [1] * rank, [taps // 2] * 2 * rank)

    @staticmethod
    def random(g: Builder) -> "Window":
        rank = g.pick(1, 2, 2)
        if g.chance(0.4):
            return Window.padded(rank, g.pick(1, 3, 3, 5), g.pick(1, 2))
        taps = [g.pick(1, 2, 3, 3, 4, 7 if rank == 1 else 5) for _ in range(rank)]
        strides = [g.pick(1, 1, 2, 3) for _ in taps]
        dilations = [g.pick(1, 1, 1, 2, 3) for _ in taps]
        return Window(taps, strides, dilations, [g.between(0, it // 2) for it in taps * 2])

    def least(self, axis: int) -> int:
        """The size of an image that has one position of the window, if its padding suffices."""
        span = (self.taps[axis] - 1) * self.dilations[axis] + 1
        return span - self.pads[axis] - self.pads[axis + len(self.taps)]

    def image(self, g: Builder) -> list[int]:
        most = g.scale.image if len(self.taps) == 2 else g.scale.long // 2 + 1
        return [g.size(max(self.least(axis), 1), most) for axis in range(len(self.taps))]

    def positions(self, g: Builder, image: list[int]) -> list[int]:
        return [
            g.derived((size - self.least(axis)) // self.strides[axis] + 1, size)
            for axis, size in enumerate(image)
        ]

    @property
    def attributes(self) -> dict[str, Any]:
        return {"strides": self.strides, "dilations": self.dilations, "pads": self.pads}


def channels(g: Builder, groups: int = 1) -> int:
    return g.size(1, max(g.scale.channels // groups, 5), fixed=True)


def expect(g: Builder, dtype: str, result: list[int], groups: int, depth: int) -> None:
    batch, outputs, *positions = result
    rows = g.derived(math.prod(positions), *positions)
    g.expect_product(dtype, rows, outputs // groups, depth, batch)


def _layer(
    g: Builder, x: str, dtype: str, shape: list[int], window: Window, outputs: int, groups: int = 1
) -> tuple[str, list[int]]:
    """Adds a Conv, and returns its result and that result's shape."""
    filter_shape = [outputs, shape[1] // groups, *window.taps]
    depth = math.prod(filter_shape[1:])
    filters = g.filters(dtype, filter_shape, depth)
    bias = g.weights(dtype, [outputs]) if g.chance() else ""
    result = [shape[0], outputs, *window.positions(g, shape[2:])]
    expect(g, dtype, result, groups, depth)
    return g.node("Conv", x, filters, bias, group=groups, **window.attributes), result


def _single(g: Builder, window: Window, inputs: int, outputs: int, groups: int = 1) -> list[str]:
    dtype = g.float_type()
    shape = [g.batch(), inputs * groups, *window.image(g)]
    y, result = _layer(g, g.factor(dtype, shape), dtype, shape, window, outputs * groups, groups)
    return g.epilogue(y, dtype, result, channel_axis=1)


@generator
def convolution(g: Builder) -> list[str]:
    groups = g.pick(1, 1, 1, 2, 3)
    return _single(g, Window.random(g), channels(g, groups), channels(g, groups), groups)


@generator
def depthwise(g: Builder) -> list[str]:
    return _single(g, Window.random(g), 1, g.pick(1, 1, 1, 2), channels(g))


@generator
def convolution_3x3(g: Builder) -> list[str]:
    """The commonest layer of image models, for which special algorithms exist."""
    window = Window([3, 3], [1, 1], [1, 1], [g.pick(1, 1, 1, 0)] * 4)
    inputs, outputs = (g.size(16, min(2 * g.scale.channels, 96), fixed=True) for _ in range(2))
    return _single(g, window, inputs, outputs)


@generator
def convolution_chain(g: Builder) -> list[str]:
    """Several layers, between which the compiler chooses the layout."""
    dtype = g.float_type()
    rank = g.pick(1, 2, 2, 2)
    shape = [g.batch(), channels(g), *Window.padded(rank, 1).image(g)]
    x = g.tensor(dtype, shape)
    outputs = []
    for number in range(g.between(2, 3)):
        if number and g.chance():
            pool = Window.padded(rank, 3, g.pick(1, 2))
            op, padding = g.pick(("MaxPool", None), ("AveragePool", 0), ("AveragePool", 1))
            x = g.node(op, x, kernel_shape=pool.taps, count_include_pad=padding, **pool.attributes)
            shape = [*shape[:2], *pool.positions(g, shape[2:])]
        kind = g.pick("plain", "plain", "strided", "depthwise", "residual", "joined")
        window = Window.padded(rank, g.pick(1, 3, 3), 2 if kind == "strided" else 1)
        width = shape[1] if kind in ("depthwise", "residual") else channels(g)
        y, result = _layer(g, x, dtype, shape, window, width, width if kind == "depthwise" else 1)
        y = g.activation(y, dtype) if g.chance(0.7) else y
        if kind == "residual":
            y = g.node("Add", y, x)
        elif kind == "joined":
            y = g.node("Concat", x, y, axis=1)
            result[1] += shape[1]
        x, shape = y, result
        outputs += [x] if g.chance(0.15) else []
    last = g.node("GlobalAveragePool", x) if g.chance(0.3) else x
    return list(dict.fromkeys([*outputs, last]))


@generator
def conv_transpose(g: Builder) -> str:
    dtype = g.float_type()
    window = Window.random(g)
    groups = g.pick(1, 1, 2)
    inputs, outputs = channels(g, 2 * groups), channels(g, groups)
    most = g.scale.image // 2 + 1 if len(window.taps) == 2 else g.scale.other
    shape = [g.batch(), inputs * groups, *(g.size(2, most) for _ in window.taps)]
    x = g.factor(dtype, shape)
    filters = g.filters(dtype, [shape[1], outputs, *window.taps], inputs * math.prod(window.taps))
    bias = g.weights(dtype, [outputs * groups]) if g.chance() else ""
    extra = [g.between(0, stride - 1) for stride in window.strides]
    g.expect("product|reduction|elementwise", shape[0])
    attributes = window.attributes | {"group": groups, "output_padding": extra}
    y = g.node("ConvTranspose", x, filters, bias, **attributes)
    return g.activation(y, dtype) if g.chance() else y
