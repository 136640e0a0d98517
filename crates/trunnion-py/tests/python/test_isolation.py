"""A call changes no input and no earlier result, unless the caller donates the input."""

import unittest

import numpy as np

import trunnion
from onnx_support import load_onnx, save_onnx
from support import DEVICE, MODULE, aligned, arange, assert_same, load

model = trunnion.load(MODULE, DEVICE)
device = model.device


class Unversioned:
    """Exports an array as JAX does, in a legacy capsule that has no read-only flag."""

    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def compile_onnx(graph, flags=()):
    return load_onnx(save_onnx(graph), flags)


class Inputs(unittest.TestCase):
    def test_a_module_from_iree_compile_leaves_its_input_alone(self):
        a, array, tensor = arange(8, 8), arange(8, 8), device.tensor(arange(8, 8))
        results = [model.accumulate(a, a, c) for c in (array, tensor, Unversioned(array), a)]
        for result in results:
            assert_same(result, a @ a + a)
        for kept in a, array, tensor.numpy():
            np.testing.assert_array_equal(kept, arange(8, 8))

    def test_an_intermediate_write_does_not_reach_the_input(self):
        x, part = arange(32), -arange(16)
        assert_same(model.patch(x, part), 2 * np.concatenate([x[:16], part]))
        np.testing.assert_array_equal(x, arange(32))

    def test_changing_an_input_later_affects_no_result_or_state(self):
        x, fresh = arange(16), trunnion.load(MODULE, DEVICE)
        same, (listed,) = fresh.same(x), fresh.list([x])
        fresh.keep(x)
        x[:] = 0
        for result in same, listed, fresh.keep(x):
            assert_same(result, arange(16))


class Donation(unittest.TestCase):
    def test_a_donated_array_is_updated_in_place(self):
        for each in model, load(in_place=False):
            a, c = arange(8, 8), arange(8, 8)
            result = np.from_dlpack(each.accumulate(a, a, c, donate=[2]))
            np.testing.assert_array_equal(result, a @ a + a)
            self.assertEqual(result.ctypes.data, c.ctypes.data)

    def test_a_read_only_array_never_changes(self):
        for wrap in read_only, Unversioned:
            a, c = arange(8, 8), arange(8, 8)
            assert_same(model.accumulate(a, a, wrap(c), donate=[2]), a @ a + a)
            np.testing.assert_array_equal(c, a)
            with self.assertRaisesRegex(ValueError, "read-only"):
                device.tensor(wrap(c), copy=False)

    def test_an_array_that_is_donated_and_read_gives_the_right_result(self):
        a, c = arange(8, 8), arange(8, 8)
        assert_same(model.accumulate(c, c, c, donate=(2,)), a @ a + a)

    def test_a_position_must_name_an_input(self):
        with self.assertRaisesRegex(ValueError, "donate names input 1"):
            model.same(arange(4), donate=[1])


class DeclaredWrites(unittest.TestCase):
    def test_the_write_reaches_an_array_at_any_address(self):
        for offset in 0, 4:
            total = aligned(arange(16), offset)
            model.increase(total, arange(16))
            np.testing.assert_array_equal(total, 2 * arange(16))

    def test_the_write_reaches_a_tensor_on_another_device(self):
        total = trunnion.Device("local-sync").tensor(arange(16))
        model.increase(total, arange(16))
        assert_same(total, 2 * arange(16))

    def test_an_array_that_cannot_be_written_is_rejected(self):
        for total, reason in (read_only(arange(16)), "read-only"), (arange(32)[::2], "contig"):
            with self.assertRaisesRegex(ValueError, f"declares that it writes.*{reason}"):
                model.increase(total, arange(16))

    def test_the_write_does_not_reach_the_array_without_in_place(self):
        total = arange(16)
        assert_same(load(in_place=False).increase(total, total), 2 * arange(16))
        np.testing.assert_array_equal(total, arange(16))


class FromOnnx(unittest.TestCase):
    def test_a_scatter_leaves_its_input_alone(self):
        scatter = compile_onnx("""
            main (float[8,4] cache, int64[1,1] at, float[1,4] row) => (float[8,4] y)
            { y = ScatterND (cache, at, row) }""")
        cache, row = aligned(np.zeros((8, 4), np.float32)), np.ones((1, 4), np.float32)
        first = scatter(cache, np.array([[1]]), row)
        scatter(cache, np.array([[5]]), row)
        self.assertFalse(cache.any())
        self.assertEqual(first.numpy().sum(axis=1).tolist(), [0, 4, 0, 0, 0, 0, 0, 0])

    def test_float64_is_kept_and_unsigned_results_stay_unsigned(self):
        convert = compile_onnx("""
            main (double[2] x) => (double[2] negated, uint8[2] bytes)
            { negated = Neg (x) bytes = Cast <to = 2> (x) }""")
        x = np.array([7 + 2**-40, 200])
        negated, as_bytes = convert(x)
        assert_same(negated, -x)
        assert_same(as_bytes, np.array([7, 200], np.uint8))


if __name__ == "__main__":
    unittest.main()
