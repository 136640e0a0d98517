"""Models and kernels, on each device."""

import importlib.util
import struct
import tempfile
import unittest
from pathlib import Path

import numpy as np

import trunnion
from support import CPU_MODULE, DEVICE, ROOT, arange, assert_same, load

IMAGES = ROOT / "crates/trunnion/examples/jacobi/images"
IMAGE = {
    "cuda": "kernels.ptx",
    "hip": "kernels.hipfb",
    "amdgpu": "kernels.hipfb",
    "level-zero": "opencl.spv",
    "vulkan": "shaders.spv",
}.get(DEVICE)

model = load()
device = model.device


class Models(unittest.TestCase):
    def test_an_output_feeds_another_model_of_the_device(self):
        x = arange(100)
        twice = model.add(x, x)
        self.assertEqual((twice.shape, twice.dtype), ((100,), "float32"))
        self.assertEqual(twice.device, trunnion.Device(DEVICE))
        assert_same(load(in_place=True).add(twice, x[::-1]), 2 * x + x[::-1])

    def test_an_output_reaches_numpy_and_a_model_on_the_cpu(self):
        x = arange(5)
        twice = model.add(x, x)
        np.testing.assert_array_equal(np.from_dlpack(twice, device="cpu"), 2 * x)
        np.testing.assert_array_equal(np.asarray(twice, np.int8), 2 * x)
        assert_same(trunnion.load(CPU_MODULE, "local-sync").add(twice, x), 3 * x)

    def test_no_input_changes_though_the_compiler_writes_to_it(self):
        a, c = arange(8, 8), device.tensor(arange(8, 8))
        accumulate = load(in_place=True).accumulate
        first, second = accumulate(a, a, c), accumulate(a, a.T, c)
        assert_same(first, a @ a + a)
        assert_same(second, a @ a.T + a)
        assert_same(c, a)

    def test_a_donated_tensor_is_used_in_place(self):
        a, c = arange(8, 8), device.tensor(arange(8, 8))
        load(in_place=True).accumulate(a, a, c, donate=[2])
        assert_same(c, a @ a + a)

    def test_a_tensor_passed_twice_is_not_written_while_it_is_read(self):
        a = arange(8, 8)
        c = device.tensor(a)
        assert_same(load(in_place=True).accumulate(c, c, c), a @ a + a)
        assert_same(c, a)

    def test_a_declared_write_reaches_an_array_on_the_host(self):
        total = arange(16)
        load(in_place=True).increase(total, arange(16))
        np.testing.assert_array_equal(total, 2 * arange(16))

    def test_an_empty_tensor_round_trips(self):
        nothing = model.same(np.zeros((2, 0), np.int32))
        self.assertEqual(np.from_dlpack(nothing, device="cpu").shape, (2, 0))

    @unittest.skipUnless(importlib.util.find_spec("iree"), "IREE is not installed")
    @unittest.skipUnless(DEVICE != "local-sync", "its flags are those of local-task")
    def test_a_module_compiled_for_the_device_runs_on_it(self):
        if not importlib.util.find_spec("iree.compiler"):
            self.skipTest("the compiler is not installed")
        with tempfile.TemporaryDirectory() as directory:
            source = Path(directory, "negate.mlir")
            source.write_text("""func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
              %y = arith.negf %x : tensor<4xf32>
              return %y : tensor<4xf32>
            }""")
            module = trunnion.compile(source, DEVICE)
        assert_same(trunnion.load(module, DEVICE).main(arange(4)), -arange(4))


class Commands(unittest.TestCase):
    def test_transfers_replay_with_other_tensors(self):
        recorder, kept = device.record(), device.empty([16], "float32")
        source, target = recorder.slot(64), recorder.slot(64)
        recorder.copy(source, target)
        recorder.barrier()
        recorder.fill(source, np.float32(7))
        recorder.copy(target, kept)
        step = recorder.finish()
        a, b, c = (device.tensor(arange(16) * factor) for factor in (1, 2, 3))
        device.submit(step, a, b)
        device.submit(step, b, c).wait()
        assert_same(c, arange(16))
        assert_same(b, np.full(16, 7, np.float32))
        a.write(-arange(16))
        device.submit(step, a, b)
        assert_same(kept, -arange(16))
        with self.assertRaisesRegex(ValueError, "slot 1"):
            device.submit(step, a)
        with self.assertRaisesRegex(ValueError, "finished"):
            recorder.barrier()

    def test_an_invalid_image_is_rejected(self):
        with self.assertRaises((ValueError, RuntimeError)):
            device.load(b"no kernels here")


@unittest.skipUnless(IMAGE, "the CPU's kernels are Rust functions")
class Kernels(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.executable = device.load((IMAGES / IMAGE).read_bytes())

    def test_kernels_replay_with_their_buffers_swapped(self):
        side, source, threads = 9, 0.5, 128
        sweep = self.executable.kernel("sweep", workgroup_size=threads)
        differ = self.executable.kernel("differ", workgroup_size=threads, shared_memory=4 * threads)
        recorder, change = device.record(), device.empty([1], np.float32)
        old, new = recorder.slot(4 * side**2), recorder.slot(4 * side**2)
        recorder.launch(sweep, (1, side - 2), struct.pack("If", side, source), old, new)
        recorder.barrier()
        recorder.launch(differ, 1, old, new, np.uint32(side**2), change)
        step = recorder.finish()

        plate = arange(side, side) % 7
        a, b = device.tensor(plate), device.tensor(plate)
        for _ in range(3):
            device.submit(step, a, b)
            a, b = b, a
            p, plate = plate, plate.copy()
            around = p[1:-1, :-2] + p[1:-1, 2:] + p[:-2, 1:-1] + p[2:, 1:-1]
            plate[1:-1, 1:-1] = 0.25 * (around + source)
        assert_same(a, plate)
        assert_same(change, np.abs(plate - p).max(keepdims=True).ravel())

    def test_wrong_arguments_are_rejected(self):
        reduce = self.executable.kernel("reduce", workgroup_size=[64, 1], shared_memory=256)
        recorder = device.record()
        x = recorder.slot(4)
        with self.assertRaisesRegex(TypeError, "numpy.int32"):
            recorder.launch(reduce, 1, x, 1, x)
        with self.assertRaisesRegex(ValueError, "argument"):
            recorder.launch(reduce, 1, x, np.uint64(1), x)
        with self.assertRaisesRegex(ValueError, "another device"):
            recorder.launch(reduce, 1, x, np.uint32(1), arange(4))
        with self.assertRaisesRegex(ValueError, "1 to 3"):
            recorder.launch(reduce, (1, 1, 1, 1), x, np.uint32(1), x)
        with self.assertRaisesRegex(LookupError, "sweep"):
            self.executable.kernel("swep")


if __name__ == "__main__":
    unittest.main()
