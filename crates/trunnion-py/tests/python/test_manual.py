"""The examples in the README and docs/python.md that need no GPU."""

import contextlib
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy

import trunnion
from support import ROOT, arange, examples

SCALE = """
util.global private @w = #stream.parameter.named<"model"::"w"> : tensor<4xf32>
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %w = util.global.load @w : tensor<4xf32>
  %y = arith.mulf %x, %w : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""

# IREE's compiler does not support Softmax in an opset this old.
SOFTMAX = """
<ir_version: 7, opset_import: ["" : 11]>
main (float[4] x) => (float[4] y) { y = Softmax <axis = 0> (x) }
"""


class DocExamples(unittest.TestCase):
    def test_the_examples_run(self):
        first, second = examples(on_gpu=False)
        x = arange(4)
        names = {"x": x}
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            Path("m.mlir").write_text(SCALE)
            Path("m.vmfb").write_bytes(trunnion.compile("m.mlir", "cpu"))
            safetensors.numpy.save_file({"w": x + 5}, "m.safetensors")
            exec(first, names)
            np.testing.assert_array_equal(names["y"], x * (x + 5))

            onnx.save(onnx.parser.parse_model(SOFTMAX), "model.onnx")
            exec(second, names)
            np.testing.assert_allclose(names["y"], np.exp(x) / np.exp(x).sum(), rtol=1e-5)

    def test_the_readme_example_classifies_a_seven(self):
        (example,), names = examples(on_gpu=False, page="README.md"), {}
        with contextlib.chdir(ROOT):
            exec(example, names)
            expected = np.load("models/digits/seven.expected.npy")
        np.testing.assert_allclose(names["scores"], expected, atol=1e-4)

    def test_importing_loads_no_vendors_library(self):
        program = "import trunnion; print(open('/proc/self/maps').read())"
        maps = subprocess.check_output([sys.executable, "-c", program], text=True)
        self.assertIn("trunnion", maps)
        self.assertNotRegex(maps, "libcuda|libamdhip|libhsa|libvulkan|libze_")


if __name__ == "__main__":
    unittest.main()
