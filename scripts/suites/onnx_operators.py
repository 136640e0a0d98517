"""Runs ONNX's operator cases. Each must be correct, or be rejected with its operator's name."""

import hashlib
import pickle
import re
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from workloads.workload import once

from . import onnx_suite, tensors
from .batches import Call, Case

_LINES = Path(__file__).with_name("onnx_sample.txt").read_text().splitlines()
SAMPLE = [name for line in _LINES for name in line.partition("#")[0].split()]

_RANDOM = re.compile(r"bernoulli|training_dropout(?!_zero_ratio)")

# ONNX's expected values contradict its specification, so onnxruntime supplies them. The first case
# counts positions past the padding. The others expect more precision than their operators have.
_DISPUTED = re.compile(
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    r"|logsoftmax_small_log_probability_float64_.*_expanded(_ver18)?$"
)


def _from_onnxruntime(model: bytes, call: Call) -> list[tensors.Array]:
    session = onnxruntime.InferenceSession(model)
    names = [port.name for port in session.get_inputs()]
    return list(session.run(None, dict(zip(names, call.inputs, strict=True))))


def _as_array(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def _collect() -> dict[str, Case]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        found = collect_testcases()
    cases = {}
    for case in found:
        assert case.model and case.data_sets
        ((inputs, outputs),) = case.data_sets
        name, model = case.name.removeprefix("test_"), case.model.SerializeToString()
        arrays = [list(map(_as_array, values)) for values in (inputs, outputs)]
        call = Call(arrays[0], arrays[1], is_random=bool(_RANDOM.match(name)))
        if _DISPUTED.match(name):
            call = replace(call, outputs=_from_onnxruntime(model, call), reference="onnxruntime")
        calls = [call] if all(map(tensors.is_supported, call.inputs + call.outputs)) else []
        cases[name] = Case(name, model, calls, case.rtol, case.atol)
    return cases


def load(directory: Path) -> dict[str, Case]:
    """All cases by name. The `onnx` wheel takes seconds to compute them, so they are cached."""
    sources = [Path(__file__).with_stem(name) for name in ("onnx_operators", "batches", "tensors")]
    key = hashlib.sha1(b"".join(map(Path.read_bytes, sources))).hexdigest()[:20]
    cached = directory / f"onnx-{onnx.__version__}-{key}.pickle"
    once(cached, lambda file: file.write_bytes(pickle.dumps(_collect())))
    cases: dict[str, Case] = pickle.loads(cached.read_bytes())
    return cases


def main() -> int:
    parser = onnx_suite.parser("onnx", __doc__)
    parser.add_argument("--first", type=int, metavar="N", help="only N cases, in a fixed shuffle")
    args = parser.parse_args()
    cases = load(args.cache.resolve())
    # Shuffled, so that a partial run is a representative sample.
    shuffled = sorted(cases, key=lambda name: hashlib.sha1(name.encode()).digest())
    # Sorted again, so that an operator's cases share batches, and few batches change with it.
    names = sorted(onnx_suite.selected(args, SAMPLE if args.sample else shuffled)[: args.first])
    chosen = [cases[name] for name in names]
    return onnx_suite.run(args, "ONNX operator cases", chosen)


if __name__ == "__main__":
    sys.exit(main())
