"""Tensors of more than 2^31 elements, which are computed from small inputs."""

import numpy as np

from ..batches import Call, Case
from ..generators.graph import Values, to_model
from .builder import SCALES, Builder

# The least prime whose square exceeds 2^31.
SIDE = 46349


def dynamic(name: str, op: str, dtype: str) -> Case:
    """A dynamic kernel has 32-bit indices, so the call must fail with an error that says so."""
    depth = 2 if op == "MatMul" else 1
    g = Builder(name, SCALES["small"], Values.ORDINARY, 0)
    a = g.input(np.ones((5, depth), dtype), [g.dynamic(5), depth])
    b = g.input(np.ones((depth, 7), dtype), [depth, g.dynamic(7)])
    model = to_model([g], [g.node(op, a, b)]).SerializeToString()
    call = Call(list(g.inputs.values()), [np.full((5, 7), 2, dtype)], reference="numpy")
    too_large = [np.ones((SIDE, depth), dtype), np.ones((depth, SIDE), dtype)]
    return Case(name, model, [call], invalid_inputs=[too_large], error=r"2\^31 elements")


def static(name: str, op: str, dtype: str) -> Case:
    """Returns some rows of the huge tensor, whose values are small integers and so are exact."""
    depth = 8 if op == "MatMul" else 1
    g = Builder(name, SCALES["small"], Values.ORDINARY, 0)
    a, b = (np.resize(g.rng.integers(-7, 8, period), (SIDE, depth)) for period in (1021, 1019))
    rows = np.array([0, 1, SIDE // 2, 2**31 // SIDE, SIDE - 2, SIDE - 1])
    whole = g.node(op, g.input(a.astype(dtype)), g.input(b.T.astype(dtype)))
    model = to_model([g], [g.node("Gather", whole, g.input(rows))]).SerializeToString()
    expected = a[rows] @ b.T if op == "MatMul" else a[rows] + b.T
    return Case(
        name, model, [Call(list(g.inputs.values()), [expected.astype(dtype)], None, "numpy")]
    )


CASES = {
    "huge-dynamic_sum-0": (dynamic, "Add", "int8"),
    "huge-dynamic_product-0": (dynamic, "MatMul", "int32"),
    "huge-static_sum-0": (static, "Add", "int8"),
    "huge-static_product-0": (static, "MatMul", "float16"),
}


def generate(name: str) -> Case:
    make, op, dtype = CASES[name]
    return make(name, op, dtype)
