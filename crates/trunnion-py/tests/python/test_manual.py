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
from support import arange, examples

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

MASK = """
<ir_version: 7, opset_import: ["" : 17]>
main (int64[n] input_ids, int64[n] attention_mask) => (int64[n] y) {
  y = Mul(input_ids, attention_mask)
}
"""


class DocExamples(unittest.TestCase):
    def setUp(self):
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))

    def test_the_examples_run(self):
        # `test_torch.py` runs the last example.
        direct, weighted, compiled, session, _ = examples(on_gpu=False)
        (profiled,) = examples(on_gpu=False, page="docs/profiling.md")
        x = arange(4)
        names = {"x": x}
        onnx.save(onnx.parser.parse_model(SOFTMAX), "model.onnx")
        for example in [direct, compiled, session]:
            exec(example, names)
            np.testing.assert_allclose(names.pop("y"), np.exp(x) / np.exp(x).sum(), rtol=1e-5)

        Path("m.mlir").write_text(SCALE)
        Path("m.vmfb").write_bytes(trunnion.compile("m.mlir", "cpu"))
        safetensors.numpy.save_file({"w": x + 5}, "m.safetensors")
        exec(weighted, names)
        np.testing.assert_array_equal(names["y"], x * (x + 5))
        exec(profiled, names)
        self.assertTrue(Path("trace.json").exists())

    def test_the_readme_example_runs(self):
        (example,) = examples(on_gpu=False, page="README.md")
        names = {"ids": np.array([5, 6, 7]), "mask": np.array([1, 1, 0])}
        onnx.save(onnx.parser.parse_model(MASK), "model.onnx")
        exec(example, names)
        np.testing.assert_array_equal(names["y"], names["ids"] * names["mask"])

    def test_importing_loads_no_vendors_library(self):
        program = "import trunnion; print(open('/proc/self/maps').read())"
        maps = subprocess.check_output([sys.executable, "-c", program], text=True)
        self.assertIn("trunnion", maps)
        self.assertNotRegex(maps, "libcuda|libamdhip|libhsa|libvulkan|libze_")


if __name__ == "__main__":
    unittest.main()
