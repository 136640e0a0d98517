"""The builder of a kernel's model: sizes around the tiles' edges, operands and epilogues."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..batches import Kernel
from ..generators.graph import Dynamic, Graph, Shape, Values, onnx_type
from ..tensors import Array
from .estimates import is_float

OPSET = 23
FLOATS = ["float32"] * 8 + ["float16"] * 4 + ["bfloat16"] * 3 + ["float64"]

# Small numbers, primes, whole tiles, and one past a tile.
_SIZES = [1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 24, 31, 32, 33, 48, 57, 64, 65, 96, 127, 128, 129, 145]
_SIZES += [256, 257, 384, 513, 768, 1025, 2048, 3001, 4099, 20011, 32769, 70001, 262144, 1000003]

# A constant repeats after this prime count of elements, so that a pack of modules compresses well.
_PERIOD = 1021
# Uniform values of this amplitude have a variance of 1.
_UNIT = math.sqrt(3)
# A product with a side of at most this length may be generated as a reduction.
_NARROW = 4

# By the operands' type, the AMD GPUs on which a product keeps IREE's kernel.
_IREE_PRODUCTS = {"float32": "gfx9", "float16": "gfx", "bfloat16": "gfx"}


@dataclass(frozen=True)
class Scale:
    """The greatest sizes of a case."""

    long: int  # One dimension of a product or of a softmax.
    other: int  # The other dimensions.
    batch: int
    image: int  # A side of an image.
    channels: int
    reduction: int  # The length of a long reduction.


SCALES = {
    "small": Scale(long=65, other=33, batch=2, image=8, channels=17, reduction=32769),
    "medium": Scale(long=513, other=145, batch=3, image=33, channels=65, reduction=262144),
    "large": Scale(long=4099, other=768, batch=4, image=65, channels=145, reduction=1000003),
}

Generator = Callable[["Builder"], str | list[str]]
GENERATORS: dict[str, Generator] = {}


def generator(function: Generator) -> Generator:
    """Registers a function, which returns its model's outputs, under its own name."""
    GENERATORS[function.__name__] = function
    return function


def is_static(*sizes: int) -> bool:
    return not any(isinstance(size, Dynamic) for size in sizes)


def exceeds(size: int, limit: int) -> bool:
    """Whether the compiler must assume that the size can be above `limit`."""
    return not is_static(size) or size > limit


class Builder(Graph):
    """Generators keep their values near 1, so that no type overflows."""

    def __init__(self, case: str, scale: Scale, values: Values, call: int) -> None:
        super().__init__(case, OPSET, values, call)
        self.scale = scale
        self.call = call
        self.seed = int(case.rpartition("-")[2])
        self.kernels: list[Kernel] = []
        self._dynamic_share = self.pick(0, 0, 0.6, 0.6, 1)

    def size(self, least: int = 0, most: int = 7, fixed: bool = False) -> int:
        """A size that is dynamic in some models, unless it is `fixed`. Large sizes are likelier."""
        options = [size for size in _SIZES if least <= size <= most] or [least]
        draws = 3 if self.scale is SCALES["large"] else 2
        if fixed or not self.chance(self._dynamic_share):
            is_empty = self.chance(0.015) and not least
            return 0 if is_empty else max(self.choices.choices(options, k=draws))
        smallest = {Values.TIES: max(least, 1), Values.EMPTY: least}.get(self.values)
        if smallest is not None and self.rng.random() < 0.4:
            return self.dynamic(smallest)
        return self.dynamic(int(self.rng.choice(options, 1 + self.call % draws).max()))

    def limits(self, count: int) -> list[int]:
        """The greatest sizes of some dimensions, of which one is long."""
        return self.choices.sample([self.scale.long, *[self.scale.other] * (count - 1)], count)

    def batch(self) -> int:
        return self.size(0, self.scale.batch)

    def derived(self, value: int, *sources: int) -> int:
        """A size that is computed from others, and so is dynamic if any of those is."""
        return int(value) if is_static(*sources) else self.dynamic(value)

    def expect(self, template: str, *sizes: int, unless: Sequence[str] = ()) -> None:
        """Requires a generated kernel, unless one of the sizes makes the kernel needless."""
        if all(exceeds(size, 0) for size in sizes):
            self.kernels.append(Kernel(template, [target for target in unless if target]))

    def expect_product(self, dtype: str, rows: int, columns: int, depth: int, *rest: int) -> None:
        is_wide = exceeds(rows, _NARROW) and exceeds(columns, _NARROW) and exceeds(depth, 1)
        template = "product" if is_wide else "product|reduction|elementwise"
        self.expect(template, rows, columns, depth, *rest, unless=self.iree_products(dtype))

    @staticmethod
    def iree_products(dtype: str) -> list[str]:
        return [_IREE_PRODUCTS.get(dtype, "")]

    def _values(self, dtype: str, count: int, low: float, high: float, extreme: bool) -> Array:
        if dtype in ("int8", "uint8"):
            limits = np.iinfo(dtype)
            if extreme:
                return self.rng.choice(np.array([limits.min, limits.max], dtype), count)
            return self.rng.integers(limits.min, limits.max, count, endpoint=True).astype(dtype)
        if not is_float(dtype):
            return self.rng.integers(-9, 10, count).astype(dtype)
        values = self.rng.uniform(low, high, count)
        # Some devices flush a subnormal float16 to zero.
        return np.where(np.abs(values) < 2**-13, 0, values).astype(dtype)

    def array(self, dtype: str, shape: Shape, low: float = -_UNIT, high: float = _UNIT) -> Array:
        """An extreme call has only a few NaNs and infinities, so most results are still finite."""
        is_extreme = self.values is Values.EXTREME
        values = self._values(dtype, math.prod(shape), low, high, is_extreme)
        if is_extreme and is_float(dtype) and values.size:
            positions = self.rng.integers(values.size, size=self.rng.integers(4))
            values[positions] = self.rng.choice([np.nan, np.inf, np.inf, -np.inf], positions.size)
        return values.reshape(shape)

    def tensor(self, dtype: str, shape: Shape, low: float = -_UNIT, high: float = _UNIT) -> str:
        return super().tensor(dtype, shape, low, high)

    def finite(self, dtype: str, shape: Shape, low: float = -_UNIT, high: float = _UNIT) -> str:
        """An input that has no NaN or infinity in any call."""
        values = self._values(dtype, math.prod(shape), low, high, self.values is Values.EXTREME)
        return self.input(values.reshape(shape), shape)

    def fixed(self, dtype: str, shape: Shape, low: float = -_UNIT, high: float = _UNIT) -> str:
        """A constant."""
        period = self._values(dtype, _PERIOD, low, high, self.chance(0.3))
        return self.constant(np.resize(period, shape), dtype)

    def weights(self, dtype: str, shape: Shape, low: float = -1, high: float = 1) -> str:
        """Finite values, which are mostly a constant if their shape is static."""
        is_constant = self.chance(0.75) and is_static(*shape)
        return (self.fixed if is_constant else self.finite)(dtype, shape, low, high)

    def filters(self, dtype: str, shape: Shape, depth: int) -> str:
        """Weights whose sums of `depth` products have the variance of the other factors."""
        return self.weights(dtype, shape, -amplitude(depth), amplitude(depth))

    def with_scalar(self, op: str, x: str, value: float, dtype: str) -> str:
        return self.node(op, x, self.constant(value, dtype))

    def cast(self, x: str, dtype: str) -> str:
        return self.node("Cast", x, to=onnx_type(dtype))

    def reshape(self, x: str, *shape: int) -> str:
        return self.node("Reshape", x, self.constant(shape))

    def sliced(self, x: str, axis: int, start: int, end: int, step: int = 1) -> str:
        return self.node("Slice", x, *(self.constant([it]) for it in (start, end, axis, step)))

    def view(self, dtype: str, shape: Shape, constant: bool = False, high: float = _UNIT) -> str:
        """A tensor that may be stored transposed, in two parts, or inside a larger tensor."""

        def stored(shape: Shape) -> str:
            return (self.fixed if constant else self.tensor)(dtype, shape, -high, high)

        def resized(size: int) -> list[int]:
            return [*shape[:axis], self.derived(size, shape[axis]), *shape[axis + 1 :]]

        axis = self.between(0, len(shape) - 1)
        match self.pick("plain", "plain", "plain", "transposed", "transposed", "sliced", "joined"):
            case "transposed":
                order = self.choices.sample(range(len(shape)), len(shape))[::-1]
                order = order if order != sorted(order) else order[::-1]
                inverse = np.argsort(order).tolist()
                return self.node("Transpose", stored([shape[it] for it in order]), perm=inverse)
            case "sliced":
                before, after, step = self.between(0, 4), self.between(1, 4), self.pick(1, 1, 2)
                whole = stored(resized(before + shape[axis] * step + after))
                return self.sliced(whole, axis, before, -after, step)
            case "joined":
                first = shape[axis] // 3
                parts = [stored(resized(size)) for size in (first, shape[axis] - first)]
                return self.node("Concat", *parts, axis=axis)
        return stored(shape)

    def factor(self, dtype: str, shape: Shape, constant: bool = False, depth: int = 1) -> str:
        """An operand of a product, with a prologue. One of two factors passes the `depth`."""
        if is_float(dtype) and self.chance(0.1):
            other = "float16" if dtype == "float32" else "float32"
            return self.cast(self.view(other, shape, constant, amplitude(depth)), dtype)
        x = self.view(dtype, shape, constant, amplitude(depth))
        return self.activation(x, dtype) if self.chance(0.2) else x

    def activation(self, x: str, dtype: str) -> str:
        if not is_float(dtype):
            return self.node("Relu", x)
        match self.pick("Relu", "Relu", "Relu", "Tanh", "Gelu", "Erf", "Sigmoid", "Mul"):
            case "Gelu":
                return self.node("Gelu", x, approximate=self.pick("none", "tanh"))
            case "Erf":
                erf = self.node("Erf", self.with_scalar("Div", x, math.sqrt(2), dtype))
                doubled = self.node("Mul", x, self.with_scalar("Add", erf, 1, dtype))
                return self.with_scalar("Mul", doubled, 0.5, dtype)
            case "Sigmoid":
                return self.node("Mul", x, self.node("Sigmoid", x))
            case "Mul":
                return self.with_scalar("Mul", x, -0.7, dtype)
            case op:
                return self.node(op, x)

    def epilogue(self, y: str, dtype: str, shape: Shape, channel_axis: int = -1) -> list[str]:
        """Adds up to three steps, and returns the outputs, which may include an earlier value."""
        outputs = []
        sizes = list(shape)
        steps = ["bias", "bias", "scale", "activation", "activation", "residual", "cast"]
        steps += ["transpose", "reshape", "output", "reused"]
        for step in self.choices.sample(steps, self.between(0, 3) if sizes else 0):
            channels = [sizes[channel_axis], *[1] * (len(sizes[channel_axis:]) - 1)]
            match step:
                case "bias" | "scale":
                    op = "Add" if step == "bias" else "Mul"
                    y = self.node(op, y, self.weights(dtype, channels))
                case "activation":
                    y = self.activation(y, dtype)
                case "residual":
                    y = self.node("Add", self.view(dtype, sizes), y)
                case "cast" if is_float(dtype):
                    dtype = self.pick(*{"float32": ["float16", "bfloat16"]}.get(dtype, ["float32"]))
                    y = self.cast(y, dtype)
                case "transpose":
                    order = self.choices.sample(range(len(sizes)), len(sizes))
                    y = self.node("Transpose", y, perm=order)
                    sizes = [sizes[axis] for axis in order]
                case "reshape" if is_static(sizes[-1]) and sizes[-1]:
                    count = next(it for it in (4, 3, 2, 1) if sizes[-1] % it == 0)
                    split = [count, sizes[-1] // count]
                    y = self.reshape(y, *[0] * (len(sizes) - 1), *split)
                    sizes = [*sizes[:-1], *split]
                case "output":
                    outputs.append(y)
                    y = self.node("Relu", y)
                case "reused":
                    y = self.node("Add", self.activation(y, dtype), y)
        return [*outputs, y]

    def float_type(self, *more: str) -> str:
        return self.pick(*FLOATS, *more)


def amplitude(depth: int) -> float:
    return _UNIT / math.sqrt(max(depth, 1))
