"""ONNX files that are loaded directly: names, onnxruntime's interface, profiles and pickling."""

import json
import multiprocessing
import os
import pickle
import shutil
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnxruntime

import trunnion
from onnx_support import floats, parse_onnx, save_model
from support import MODULE, aligned

GRAPH = """torch_jit (float[n, 2] left, float[n, 2] right, uint8[3] table)
        => (float[n, 2] y, uint8[3] doubled) {
    [subtract] y = Sub(left, right)
    doubled = Add(table, table)
}"""
PATH = save_model(parse_onnx(GRAPH))
A, B, TABLE = floats(3, 2), floats(3, 2), np.array([1, 2, 100], np.uint8)
FEED = {"right": B, "table": TABLE, "left": A}


class Names(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.model = trunnion.load(PATH, "cpu")

    def test_the_ports_are_described(self):
        matrix, table = ("float32", ("n", 2)), ("uint8", (3,))
        inputs = (("left", *matrix), ("right", *matrix), ("table", *table))
        self.assertEqual(self.model.inputs, inputs)
        self.assertEqual(self.model.outputs, (("y", *matrix), ("doubled", *table)))

    def test_the_only_function_takes_inputs_by_name(self):
        model = self.model
        for y, _ in [model(**FEED), model.main(A, table=TABLE, right=B), model.torch_jit(**FEED)]:
            np.testing.assert_array_equal(y.numpy(), A - B)
        y, _ = model(aligned(A), B, TABLE, donate=["left"])
        np.testing.assert_array_equal(y.numpy(), A - B)

    def test_an_error_names_the_input(self):
        for kind, message, inputs, named in [
            (TypeError, 'missing: "right", "table"', [A], {}),
            (TypeError, 'input "left" is given twice', [A], FEED),
            (TypeError, 'no input "rite"; its inputs are "left", "right"', [A], {"rite": B}),
            (TypeError, "takes 3 inputs, but was given 4", [A] * 4, {}),
            (ValueError, "right must be 3x2xf32", [], FEED | {"right": B.astype(np.float64)}),
            (ValueError, 'input "right".* 2 dimensions', [], FEED | {"right": B[0]}),
            (ValueError, 'input "right" must be', [], FEED | {"right": None}),
            (ValueError, 'no input "cache"', [], FEED | {"donate": ["cache"]}),
        ]:
            with self.subTest(message), self.assertRaisesRegex(kind, message):
                self.model(*inputs, **named)

    def test_a_module_without_names_says_so(self):
        model = trunnion.load(MODULE, "cpu")
        self.assertIsNone(model.add.inputs[0].name)
        with self.assertRaisesRegex(TypeError, "records no names"):
            model.add(x=A)
        with self.assertRaisesRegex(TypeError, "no single function.*add"):
            model(A)
        with self.assertRaisesRegex(ValueError, "only to an .onnx file"):
            trunnion.load(MODULE, "cpu", shapes={"x": [1]})

    def test_a_fixed_shape_replaces_a_named_dimension(self):
        model = trunnion.load(PATH, "cpu", shapes={"left": (3, 2)})
        self.assertEqual([port.shape for port in model.inputs], [(3, 2), (3, 2), (3,)])

    def test_a_profile_has_each_call_and_each_node(self):
        with self.model.profile() as profile:
            self.model(**FEED)
            self.model(**FEED)
            with self.assertRaisesRegex(RuntimeError, "after its `with` block"):
                _ = profile.kernels
        self.model(**FEED)
        self.assertEqual(len(profile.calls), 2)
        self.assertIn(('Sub node "subtract"', 2), [(k.node, k.dispatches) for k in profile.kernels])
        with tempfile.TemporaryDirectory() as directory:
            profile.save(Path(directory, "trace.json"))
            self.assertIn("torch_jit", str(json.loads(Path(directory, "trace.json").read_text())))

    def test_a_spawned_process_runs_a_pickled_model(self):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            y, _ = pool.apply(self.model, (A, B, TABLE))
        np.testing.assert_array_equal(y.numpy(), A - B)

    def test_a_model_is_not_unpickled_from_a_changed_file(self):
        from_bytes = trunnion.load(Path(MODULE).read_bytes(), "cpu")
        self.assertIn("add", pickle.loads(pickle.dumps(from_bytes)).functions)
        with tempfile.TemporaryDirectory() as directory:
            path = shutil.copy(PATH, directory)
            pickled = pickle.dumps(trunnion.load(path, "cpu"))
            os.utime(path, (0, 0))
            with self.assertRaisesRegex(ValueError, "has changed"):
                pickle.loads(pickled)


class Sessions(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.ours, cls.theirs = (
            library.InferenceSession(PATH, library.SessionOptions(), ["CPUExecutionProvider"])
            for library in (trunnion, onnxruntime)
        )

    def test_the_description_is_onnxruntimes(self):
        def describe(session):
            ports = session.get_inputs() + session.get_outputs()
            return [(it.name, it.type, it.shape) for it in ports], session.get_provider_options()

        self.assertEqual(describe(self.ours), describe(self.theirs))

    def test_the_results_are_onnxruntimes(self):
        from_bytes = trunnion.InferenceSession(PATH.read_bytes(), None, ["CPUExecutionProvider"])
        for session in [self.ours, pickle.loads(pickle.dumps(from_bytes))]:
            for names in [None, [], ["doubled"], ["doubled", "y"]]:
                feed = FEED | {"table": TABLE.tolist()}
                results = zip(session.run(names, feed), self.theirs.run(names, feed), strict=True)
                for ours, theirs in results:
                    np.testing.assert_array_equal(ours, theirs, strict=True)

    def test_what_onnxruntime_rejects_is_rejected(self):
        for message, names, feed in [
            (r"lacks \['right', 'table'\]", None, {"left": A}),
            (r"unknown \['extra'\]", None, FEED | {"extra": A}),
            ("'table' must be uint8", None, FEED | {"table": TABLE.astype(np.int8)}),
            ("no output 'z'", ["z"], FEED),
        ]:
            with self.assertRaisesRegex(Exception, "."):
                self.theirs.run(names, feed)
            with self.assertRaisesRegex(ValueError, message):
                self.ours.run(names, feed)

    def test_a_choice_that_cannot_be_met_is_a_warning(self):
        with self.assertWarnsRegex(UserWarning, "CoreMLExecutionProvider is not available"):
            session = trunnion.InferenceSession(PATH, providers=["CoreMLExecutionProvider"])
        self.assertEqual(session.get_providers(), ["CPUExecutionProvider"])
        options = trunnion.SessionOptions()
        options.intra_op_num_threads = 3
        with self.assertWarnsRegex(UserWarning, "already open"):
            trunnion.InferenceSession(PATH, options, ["CPUExecutionProvider"])


if __name__ == "__main__":
    unittest.main()
