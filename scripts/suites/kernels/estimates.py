"""Arithmetic on float64 arrays that also tracks how far a correct kernel may be from each value.

No fixed tolerance suits both a sum that cancels and a softmax's tiny weights. So each operation
adds the variance of its own rounding to the variance that its operands bring.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

from ..tensors import Array

# The tolerance, in standard deviations. Each rounding is overestimated about twofold too.
DEVIATIONS = 5
FLOAT32_BITS = 24

# The relative error of one operation. Narrow floats compute in float32. A float64 function may be
# an approximation that loses a few bits.
_FLOAT32_ERROR = 2.0 ** (1 - FLOAT32_BITS)
_FLOAT64_ERROR = 2.0**-42


def is_float(dtype: np.dtype[Any] | str) -> bool:
    return "float" in np.dtype(dtype).name


def float_limits(dtype: np.dtype[Any] | str) -> Any:
    """Like `np.finfo`, which lacks bfloat16."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def _finite(array: Array) -> Array:
    return np.where(np.isfinite(array), array, 0)


@dataclass(frozen=True)
class Estimate:
    value: Array
    variance: Array  # NaN where rounding decides whether the value is finite.
    dtype: np.dtype[Any]  # The type that the tensor has in the model.
    # If set, `value` is float32, sums are sequential, and factors keep this many significant bits.
    loop_bits: int | None = None

    @staticmethod
    def exact(array: Array, loop_bits: int | None = None) -> "Estimate":
        value = array.astype(np.float32 if loop_bits else np.float64)
        return Estimate(value, np.zeros(array.shape), array.dtype, loop_bits)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def tolerance(self) -> Array:
        return DEVIATIONS * np.sqrt(self.variance)

    @property
    def _error(self) -> float:
        if not is_float(self.dtype):
            return 0
        return _FLOAT64_ERROR if self.dtype == np.float64 else _FLOAT32_ERROR

    def like(self, other: "Estimate | Array | float") -> "Estimate":
        if isinstance(other, Estimate):
            return other
        return self.typed(np.asarray(other, self.value.dtype), np.zeros(np.shape(other)))

    def typed(self, value: Array, variance: Array) -> "Estimate":
        return replace(self, value=np.asarray(value), variance=np.asarray(variance))

    def moved(self, move: Callable[[Array], Array]) -> "Estimate":
        """Rearranges the elements, or pads them with zeros."""
        return self.typed(move(self.value), move(self.variance))

    def joined(self, others: Sequence["Estimate"], join: Callable[..., Array]) -> "Estimate":
        """Takes each element from this estimate or from one of the others."""
        parts = [self, *others]
        return self.typed(join(*(x.value for x in parts)), join(*(x.variance for x in parts)))

    def _result(self, value: Array, variance: Array) -> "Estimate":
        return self.typed(value, variance + (self._error * _finite(value).astype(float)) ** 2)

    def stored_as(self, dtype: np.dtype[Any]) -> "Estimate":
        """Allows for rounding to `dtype`, which a fused kernel may skip, and for underflow."""
        if not is_float(dtype):
            return replace(self, dtype=dtype)
        limits = float_limits(dtype)
        size = np.abs(_finite(self.value))
        error = np.where(size < float(limits.tiny), size, size * float(limits.eps) / 2)
        return replace(self, variance=self.variance + error**2, dtype=dtype)

    def _may_be_zero(self) -> Array:
        return (self.variance > 0) & (np.abs(self.value) <= self.tolerance)

    def __add__(self, other: "Estimate | Array | float") -> "Estimate":
        other = self.like(other)
        return self._result(self.value + other.value, self.variance + other.variance)

    def __neg__(self) -> "Estimate":
        return self.typed(-self.value, self.variance)

    def __sub__(self, other: "Estimate | Array | float") -> "Estimate":
        return self + -self.like(other)

    def __mul__(self, other: "Estimate | Array | float") -> "Estimate":
        other = self.like(other)
        variance = np.zeros(())
        for x, y in (self, other), (other, self):
            own = x.variance * (_finite(y.value) ** 2 + y.variance / 2)
            variance = variance + np.where(x._may_be_zero() & np.isinf(y.value), np.nan, own)
        return self._result(self.value * other.value, variance)

    def __truediv__(self, other: "Estimate | Array | float") -> "Estimate":
        other = self.like(other)
        inverse = 1 / other.value
        return self * other._mapped(inverse, inverse**2)

    def _mapped(
        self, value: Array, slope: Array | float, roundings: Array | float = 0
    ) -> "Estimate":
        """A function's result. An approximation adds an error of so many roundings of 1."""
        slope = _finite(np.asarray(slope, float))
        own = (self._error * _finite(np.asarray(roundings, float))) ** 2
        return self._result(value, self.variance * slope**2 + own)

    def exp(self) -> "Estimate":
        value = np.exp(self.value)
        return self._mapped(value, value, value * (2 + np.abs(self.value)))

    def log(self) -> "Estimate":
        return self._mapped(np.log(self.value), 1 / self.value, 2)

    def sqrt(self) -> "Estimate":
        value = np.sqrt(self.value)
        return self._mapped(value, 0.5 / value)

    def tanh(self) -> "Estimate":
        return self._mapped(np.tanh(self.value), 1, 2)

    def erf(self) -> "Estimate":
        value = np.vectorize(math.erf, [self.value.dtype])(self.value)
        return self._mapped(value, 1.13, 2)

    def clip(self, low: float, high: float) -> "Estimate":
        return self.typed(np.clip(self.value, low, high), self.variance)

    def round(self) -> "Estimate":
        """Rounds to an integer, which is exact unless the value may be on either side of a tie."""
        is_near_tie = np.abs(self.value % 1 - 0.5) <= self.tolerance
        return self.typed(np.round(self.value), np.where(is_near_tie, 0.1, 0))

    def max(self, axes: tuple[int, ...], initial: float = -np.inf) -> "Estimate":
        value = self.value.max(axes, keepdims=True, initial=initial)
        return self.typed(value, self.variance.max(axes, keepdims=True, initial=0))

    def _sum(self, value: Array, variance: Array, squares: Array, count: int) -> "Estimate":
        """Allows for adding `count` terms in any order. `squares` sums the terms' squares."""
        partial_sums = squares + _finite(value) ** 2
        return self._result(value, variance + self._error**2 * (count + 16) / 2 * partial_sums)

    def sum(self, axes: tuple[int, ...]) -> "Estimate":
        value = self.value
        for axis in axes:
            if self.loop_bits:
                value = value.cumsum(axis).take([-1], axis)
            else:
                value = value.sum(axis, keepdims=True)
        variance = self.variance.sum(axes, keepdims=True)
        squares = (_finite(self.value) ** 2).sum(axes, keepdims=True)
        return self._sum(value, variance, squares, self._count(axes))

    def mean(self, axes: tuple[int, ...]) -> "Estimate":
        return self.sum(axes) / self._count(axes)

    def _count(self, axes: tuple[int, ...]) -> int:
        return math.prod(self.shape[axis] for axis in axes)

    def __matmul__(self, other: "Estimate") -> "Estimate":
        if self.loop_bits:
            return self.like(_sequential_product(self.value, other.value, self.loop_bits))
        left = _finite(self.value) ** 2
        right = _finite(other.value) ** 2
        variance = np.zeros(())
        if self.variance.any() or other.variance.any():
            variance = self.variance @ (right + other.variance) + left @ other.variance
        for x, y in [
            (self._may_be_zero(), np.isinf(other.value)),
            (np.isinf(self.value), other._may_be_zero()),
        ]:
            if x.any() and y.any():
                variance = np.where(x.astype(float) @ y, np.nan, variance)
        return self._sum(self.value @ other.value, variance, left @ right, self.shape[-1])


def _sequential_product(left: Array, right: Array, bits: int) -> Array:
    mask = np.int32(-1 << (FLOAT32_BITS - bits))
    left, right = ((side.view(np.int32) & mask).view(np.float32) for side in (left, right))
    sums: Array = left[..., :0] @ right[..., :0, :]
    for k in range(left.shape[-1]):
        sums += left[..., k, None] * right[..., None, k, :]
    return sums
