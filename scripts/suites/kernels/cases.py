"""Makes a case from its name, `KIND-GENERATOR-SEED`. The kind is a scale or a precision."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx

from ..batches import Call, Case
from ..generators.graph import Values, to_model
from ..tensors import Array
from . import attentions, builder, convolutions, precision, products, quantized, reference, rows
from .builder import SCALES, Builder, is_static
from .estimates import FLOAT32_BITS, Estimate

__all__ = ["attentions", "convolutions", "generate", "products", "quantized", "rows"]


@dataclass(frozen=True)
class Precision:
    """The error may be `factor` times that of a float32 loop whose factors are cut to `bits`."""

    option: str
    bits: int
    factor: int


PRECISIONS = {
    "f32": Precision("model", FLOAT32_BITS, 4),
    "tf32": Precision("tf32", 11, 2),
    "f16": Precision("f16", 11, 2),
}

# A static model gets only the first three calls.
_CALLS = [Values.ORDINARY, Values.EXTREME, Values.TIES, Values.EMPTY, Values.ORDINARY]
_CALLS += [Values.ORDINARY, Values.EXTREME, Values.ORDINARY]


def _build(name: str, call: int) -> tuple[Builder, list[str]]:
    kind, family, _ = name.split("-")
    if kind in PRECISIONS:
        g = Builder(name, SCALES["medium"], Values.ORDINARY, call)
        outputs = precision.GENERATORS[family](g)
    else:
        g = Builder(name, SCALES[kind], _CALLS[call], call)
        outputs = builder.GENERATORS[family](g)
    return g, [outputs] if isinstance(outputs, str) else outputs


def generate(name: str) -> Case:
    kind = name.partition("-")[0]
    g, outputs = _build(name, 0)
    model = to_model([g], outputs).SerializeToString()
    if all(is_static(*shape) for shape in g.shapes.values()):
        count = 2 if kind in PRECISIONS else 3
    else:
        count = 5 if kind == "small" else len(_CALLS)
    flags = (f"--precision={PRECISIONS[kind].option}",) if kind in ("tf32", "f16") else ()
    return Case(name, model, _Calls(name, model, count), flags=flags, kernels=g.kernels)


@dataclass(frozen=True)
class _Calls(Sequence[Call]):
    """Makes each call from the seed when it is needed, so that a pack stores no arrays."""

    name: str
    model: bytes
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        inputs = list(_build(self.name, range(self.length)[index])[0].inputs.values())
        model = onnx.load_from_string(self.model)
        expected = reference.evaluate(model, inputs)
        if limit := PRECISIONS.get(self.name.partition("-")[0]):
            (loop,) = reference.evaluate(model, inputs, limit.bits)
            checks = [partial(_excess_error, expected[0].value, loop.value, limit)]
        else:
            checks = [partial(_difference, estimate) for estimate in expected]
        outputs = [estimate.value.astype(estimate.dtype) for estimate in expected]
        return Call(inputs, outputs, reference="numpy", checks=checks)


def _difference(expected: Estimate, result: Array) -> str:
    """NaN and infinities must be exactly where the reference has them."""
    actual = result.astype(np.float64)
    with np.errstate(invalid="ignore"):
        is_close = np.abs(actual - expected.value) <= expected.tolerance
    is_same = (actual == expected.value) | (np.isnan(actual) & np.isnan(expected.value))
    wrong = np.argwhere(~(is_close | is_same | np.isnan(expected.variance)))
    if not len(wrong):
        return ""
    first = tuple(wrong[0])
    return (
        f"{len(wrong)} of {actual.size} elements are wrong, from {wrong.min(0).tolist()} to "
        f"{wrong.max(0).tolist()}; element {wrong[0].tolist()} is {actual[first]:.9g}, not "
        f"{expected.value[first]:.9g} within {expected.tolerance[first]:.2g}"
    )


def _excess_error(exact: Array, loop: Array, limit: Precision, result: Array) -> str:
    error, loop_error = (np.sqrt(np.mean((it - exact) ** 2)) for it in (result, loop))
    if error <= limit.factor * loop_error:
        return ""
    return (
        f"the RMS error is {error:.3g}, which is {error / loop_error:.1f} times that of a float32 "
        f"loop with {limit.bits}-bit factors; the limit is {limit.factor} times"
    )
