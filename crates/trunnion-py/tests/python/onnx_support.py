"""Builds ONNX models from text, and compares them with onnxruntime."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import trunnion
from support import DEVICE

DIRECTORY = tempfile.TemporaryDirectory()
_numbers = itertools.count()
_random = np.random.default_rng(0)


def floats(*shape):
    return _random.standard_normal(shape).astype(np.float32)


def parse_onnx(text, opset=17, **weights):
    imports = f'"" : {opset}, "com.microsoft" : 1, "local" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{imports}]> {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    return model


def save_model(model, **options):
    path = Path(DIRECTORY.name, f"{next(_numbers)}.onnx")
    onnx.save(model, path, **options)
    return path


def save_onnx(text, opset=17, **weights):
    return save_model(parse_onnx(text, opset, **weights))


def load_onnx(path, flags=()):
    return trunnion.load(trunnion.compile(path, DEVICE, flags), DEVICE).main


def assert_matches(path, function, *inputs):
    session = onnxruntime.InferenceSession(path)
    feed = {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)}
    results = function(*inputs)
    results = results if isinstance(results, tuple) else [results]
    for port, result, expected in zip(
        session.get_outputs(), results, session.run(None, feed), strict=True
    ):
        np.testing.assert_allclose(
            result.numpy(), expected, 1e-4, 1e-4, err_msg=port.name, strict=True
        )
