"""How `trunnion.load` checks weights, and what happens when its files change afterwards."""

import json
import os
import shutil
import tempfile
import unittest
from pathlib import Path

import gguf
import iree.runtime as rt
import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

import trunnion
from support import assert_same

# `../python.rs` compiles these with `iree-compile`, so they have no metadata.
PLAIN = os.environ["TRUNNION_TEST_WEIGHTED"]
EMBEDDED = Path(os.environ["TRUNNION_TEST_EMBEDDED"])

W = np.arange(1, 7, dtype=np.float16).reshape(2, 3)
Q = np.arange(34, dtype=np.int8)
COUNTING = np.arange(1 << 16, dtype=np.int32)


def save_safetensors(path, tensors):
    save_file({name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}, path)


def save_gguf(path, tensors, quantised=()):
    writer = gguf.GGUFWriter(path, "llama")
    for name, tensor in tensors.items():
        if name in quantised:
            writer.add_tensor(name, Q.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q8_0)
        else:
            writer.add_tensor(name, np.ascontiguousarray(tensor))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def save_typed_irpa(path, tensors):
    index = rt.ParameterIndex()
    for name, tensor in tensors.items():
        rt.parameter_index_add_numpy_ndarray(index, name, tensor)
    index.create_archive_file(path)


def save_untyped_irpa(path, tensors):
    rt.save_archive_file(tensors, path)


class InTempDirectory(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(directory.name)


class WeightTypes(InTempDirectory):
    @classmethod
    def setUpClass(cls):
        typed = trunnion.compile(Path(__file__).with_name("weighted.mlir"), "cpu")
        cls.modules = {"typed": typed, "plain": PLAIN}

    def load(self, module, save, w=W, q=Q, **options):
        Path("weights").unlink(missing_ok=True)
        save("weights", {"w": w, "q": q}, **options)
        return trunnion.load(self.modules[module], "cpu", {"model": "weights"})

    def assert_weights(self, model):
        w, q = model.main()
        assert_same(w, W)
        assert_same(q, Q)

    def test_the_expected_weights_load_from_every_format(self):
        for module in self.modules:
            for save in save_safetensors, save_gguf, save_typed_irpa, save_untyped_irpa:
                self.assert_weights(self.load(module, save))
            self.assert_weights(self.load(module, save_safetensors, q=Q.view(np.uint8)))
            self.assert_weights(self.load(module, save_gguf, quantised=["q"]))
            padded = np.concatenate([W.ravel(), np.zeros(26, np.float16)])
            self.assert_weights(self.load(module, save_untyped_irpa, w=padded))

    def test_weights_of_another_type_or_shape_are_not_misread(self):
        for save in save_safetensors, save_gguf, save_typed_irpa:
            self.assert_weights(self.load("typed", save, w=W.astype(np.float32)))
            with self.assertRaisesRegex(ValueError, '"w".*f32 value 0.333.*the module.s f16'):
                self.load("typed", save, w=W.astype(np.float32) / 3)
            for w, stored in [
                (W.T.astype(np.float32), "3x2xf32"),
                (W.astype(np.int16), "2x3xsi16"),
                (W.T, "3x2xf16"),
                (W.ravel(), "6xf16"),
                (W[:1, :2], "1x2xf16"),
            ]:
                with self.assertRaisesRegex(ValueError, f'"w" to be 2x3xf16.* is {stored}'):
                    self.load("typed", save, w=w)
        self.assert_weights(self.load("typed", save_safetensors, w=W.astype(ml_dtypes.bfloat16)))
        with self.assertRaisesRegex(ValueError, '"w" to be 2x3xf16.* is 32xQ8_0'):
            self.load("typed", save_gguf, quantised=["w"])
        with self.assertRaisesRegex(ValueError, '"w" to be 2x3xf16.* is 24 bytes'):
            self.load("typed", save_untyped_irpa, w=W.astype(np.float32))

    def test_a_module_without_metadata_rejects_another_size(self):
        for save in save_safetensors, save_gguf, save_typed_irpa, save_untyped_irpa:
            for w in W.astype(np.float32), W[:1]:
                with self.assertRaisesRegex(ValueError, f'12 bytes of the weight "w".*{w.nbytes}'):
                    self.load("plain", save, w=w)


WIDE = """
util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<65536xf32>
util.global private mutable @b = #flow.parameter.named<"model"::"b"> : tensor<65536xf64>
func.func @main() -> (tensor<65536xf32>, tensor<65536xf64>) {
  %w = util.global.load @w : tensor<65536xf32>
  %b = util.global.load @b : tensor<65536xf64>
  return %w, %b : tensor<65536xf32>, tensor<65536xf64>
}"""


class Checkpoints(InTempDirectory):
    def test_shards_of_narrower_floats_are_loaded_exactly(self):
        Path("m.mlir").write_text(WIDE)
        module = trunnion.compile("m.mlir", "cpu")
        os.mkdir("checkpoint")
        index = Path("checkpoint/model.safetensors.index.json")
        index.write_text(json.dumps({"weight_map": {"w": "1.safetensors", "b": "2.safetensors"}}))
        f16, bf16 = (COUNTING.astype(np.uint16).view(it) for it in (np.float16, ml_dtypes.bfloat16))
        with np.errstate(invalid="ignore"):
            for w, b in [(f16, bf16), (bf16, f16), (f16, bf16.astype(np.float32))]:
                save_safetensors("checkpoint/1.safetensors", {"w": w})
                save_safetensors("checkpoint/2.safetensors", {"b": b})
                for mmap in [False, True]:
                    results = trunnion.load(module, "cpu", {"model": index}, mmap=mmap).main()
                    assert_same(results[0], w.astype(np.float32))
                    assert_same(results[1], b.astype(np.float64))

    def test_floats_are_rounded_only_on_request(self):
        for name, narrow in [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)]:
            Path("m.mlir").write_text(WIDE.replace("f32", name).replace("f64", "f32"))
            module = trunnion.compile("m.mlir", "cpu")

            def results(w, b, module=module, **options):
                save_safetensors("w.safetensors", {"w": w, "b": b})
                return trunnion.load(module, "cpu", {"model": "w.safetensors"}, **options).main()

            b = np.random.default_rng(0).standard_normal(65536)
            b[:3] = np.inf, np.nan, 1e-7
            w = b.astype(np.float32)
            exact = w.astype(narrow).astype(np.float32), w.astype(np.float64)
            for rounded in results(*exact), results(w, b, round_weights=True):
                assert_same(rounded[0], w.astype(narrow))
                assert_same(rounded[1], w)
            with self.assertRaisesRegex(
                ValueError, f'"w" in w.safetensors.*module.s {name}; allow'
            ):
                results(w, exact[1])
            w[-1] = 3.4e38
            with self.assertRaisesRegex(ValueError, "f32 value 3.39.*e38 is out of range"):
                results(w, b, round_weights=True)

    def test_a_wrong_index_is_rejected(self):
        for kind, message, text in [
            (ValueError, "not the index of a sharded model", '{"hidden_size": 4}'),
            (ValueError, "names no shard", '{"weight_map": {}}'),
            (ValueError, "outside the index's directory", '{"weight_map": {"w": "../w"}}'),
            (OSError, "cannot read absent", '{"weight_map": {"w": "absent"}}'),
        ]:
            Path("index.json").write_text(text)
            with self.assertRaisesRegex(kind, message):
                trunnion.load(PLAIN, "cpu", {"model": "index.json"})


class Files(InTempDirectory):
    def test_replacing_a_file_does_not_change_a_loaded_model(self):
        shutil.copyfile(EMBEDDED, "live")
        model, zeros = trunnion.load("live", "cpu"), np.zeros_like(COUNTING)
        Path("live").write_bytes(bytes(EMBEDDED.stat().st_size))
        assert_same(model.main(zeros), COUNTING)
        os.truncate("live", 0)
        assert_same(model.main(zeros), COUNTING)
        assert_same(trunnion.load(EMBEDDED, "cpu").main(zeros), COUNTING)

    def test_files_are_mapped_only_on_request(self):
        shutil.copyfile(PLAIN, "module")
        save_untyped_irpa("weights", {"w": W, "q": Q, "unused": COUNTING})
        for mmap in True, False:
            model = trunnion.load("module", "cpu", {"model": "weights"}, mmap=mmap)
            maps = Path("/proc/self/maps").read_text()
            mapped = [f"{Path.cwd() / name}\n" in maps for name in ("module", "weights")]
            self.assertEqual(mapped, [mmap, mmap])
            if not mmap:
                os.truncate("weights", 0)
            assert_same(model.main()[0], W)
            del model

    def test_damaged_embedded_weights_are_an_error(self):
        module, part = EMBEDDED.read_bytes(), COUNTING[999:1003].tobytes()
        self.assertIn(part, module)
        damaged = module.replace(part, bytes(16))
        Path("damaged").write_bytes(damaged)
        for source in "damaged", damaged:
            with self.assertRaisesRegex(ValueError, "checksum of its weights"):
                trunnion.load(source, "cpu")


if __name__ == "__main__":
    unittest.main()
