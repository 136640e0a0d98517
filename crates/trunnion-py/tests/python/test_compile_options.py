"""Tests of the keyword arguments of `trunnion.compile`."""

import os
import tempfile
import unittest
from pathlib import Path

import numpy as np
import safetensors.numpy

import trunnion
from onnx_support import assert_matches, floats, parse_onnx, save_model, save_onnx

LAYER = """main (float[batch, 24] x, float[batch, 3] extra) => (float[batch, 3] y) {
    product = MatMul(x, w)
    biased = Add(product, b)
    y = Add(biased, extra)
}"""


def layer_weights():
    return {"w": floats(24, 3), "b": floats(3)}


def load(module, weights=None):
    return trunnion.load(module, "cpu", {"model": weights} if weights else None).main


class Options(unittest.TestCase):
    def setUp(self):
        self.weights = layer_weights()
        self.source = save_onnx(LAYER, **self.weights)
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.file = self.directory / "w.safetensors"

    def test_separate_weights_keep_their_names_and_can_be_swapped(self):
        inputs = floats(5, 24), floats(5, 3)
        for kernels in ["trunnion", "iree"]:
            with self.subTest(kernels):
                module = trunnion.compile(self.source, "cpu", weights=self.file, kernels=kernels)
                self.assertEqual(os.listdir(self.directory), [self.file.name])
                np.testing.assert_equal(safetensors.numpy.load_file(self.file), self.weights)
                assert_matches(self.source, load(module, self.file), *inputs)

                others = layer_weights()
                safetensors.numpy.save_file(others, self.file)
                assert_matches(save_onnx(LAYER, **others), load(module, self.file), *inputs)
                with self.assertRaisesRegex(LookupError, r'"model".*w\.safetensors'):
                    load(module)

    def test_the_weights_of_every_kind_of_layer_are_separate_and_sizes_are_not(self):
        text = """main (float[1, 2, 4, 4] x) => (float[1, 128] y) {
            convolved = Conv(x, w, b)
            normal = BatchNormalization(convolved, scale, b, mean, variance)
            large = Resize(normal, , factors)
            y = Reshape(large, shape)
        }"""
        learned = {name: floats(2) for name in ["b", "scale", "mean"]}
        learned |= {"w": floats(2, 2, 1, 1), "variance": floats(2) ** 2 + 1}
        sizes = {"factors": np.float32([1, 1, 2, 2]), "shape": np.int64([1, 128])}
        source = save_onnx(text, **learned, **sizes)
        module = trunnion.compile(source, "cpu", weights=self.file)
        np.testing.assert_equal(safetensors.numpy.load_file(self.file), learned)
        assert_matches(source, load(module, self.file), floats(1, 2, 4, 4))

    def test_a_model_without_weights_gets_an_empty_file(self):
        source = save_onnx("main (float[2] x) => (float[2] y) { y = Neg(x) }")
        module = trunnion.compile(source, "cpu", weights=self.file)
        self.assertEqual(safetensors.numpy.load_file(self.file), {})
        assert_matches(source, load(module, self.file), floats(2))

    def test_a_failure_changes_no_file(self):
        external = {"save_as_external_data": True, "location": "data", "size_threshold": 0}
        source = save_model(parse_onnx(LAYER, **self.weights), **external)
        self.file.write_text("old")
        for path, keywords, error, message in [
            (source, {}, ValueError, "would replace"),
            (source.with_name("data"), {}, ValueError, "would replace"),
            (self.file, {"shapes": {"x": [1]}}, ValueError, "does not match"),
            (self.file, {"flags": ["--no-such-flag"]}, RuntimeError, "no-such-flag"),
        ]:
            before = path.read_bytes()
            with self.assertRaisesRegex(error, message):
                trunnion.compile(source, "cpu", weights=path, **keywords)
            self.assertEqual(path.read_bytes(), before)
        for path in [self.directory, self.directory / "absent/w"]:
            with self.assertRaisesRegex(OSError, "cannot write"):
                trunnion.compile(source, "cpu", weights=path)
        self.assertEqual(os.listdir(self.directory), [self.file.name])

    def test_a_shape_fixes_its_named_dimensions_in_every_input(self):
        x = floats(5, 24)
        main = load(trunnion.compile(self.source, target="cpu", shapes={"x": x.shape}))
        assert_matches(self.source, main, x, floats(5, 3))
        for inputs in [(floats(4, 24), floats(4, 3)), (x, floats(1, 3))]:
            with self.assertRaises(ValueError):
                main(*inputs)

    def test_inputs_may_be_given_different_sizes_for_one_name(self):
        shapes = {"x": (5, 24), "extra": np.array([1, 3])}
        main = load(trunnion.compile(self.source, "cpu", shapes=shapes))
        assert_matches(self.source, main, floats(5, 24), floats(1, 3))

    def test_a_shape_supplies_a_rank_that_the_model_omits(self):
        source = save_onnx("main (float[] x) => (float[] y) { y = Neg(x) }")
        main = load(trunnion.compile(source, "cpu", shapes={"x": [2, 3]}))
        assert_matches(source, main, floats(2, 3))

    def test_a_target_need_not_be_present(self):
        module = trunnion.compile(self.source, target="cuda:sm_90", precision="tf32")
        self.assertIn(b".target sm_90a", module)

    def test_a_bad_argument_is_rejected(self):
        for keywords, error, message in [
            ({"device": "cpu", "target": "cpu"}, ValueError, "not both"),
            ({"target": "cuda"}, ValueError, "cuda:sm_90"),
            ({"target": "cpu:zen9"}, ValueError, "does not know the target's CPU"),
            ({"kernels": "fast"}, ValueError, "trunnion or iree"),
            ({"precision": "f8"}, ValueError, "model, tf32 or f16"),
            ({"shapes": {"x": [-1, 24]}}, ValueError, "negative"),
            ({"shapes": {"x": "1x24"}}, TypeError, "must be integers"),
            ({"shapes": {"y": [1, 3]}}, ValueError, 'its inputs are \\["x", "extra"\\]'),
        ]:
            with self.subTest(keywords), self.assertRaisesRegex(error, message):
                trunnion.compile(self.source, **keywords)


if __name__ == "__main__":
    unittest.main()
