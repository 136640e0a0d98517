"""A call changes no input and no earlier result, unless the caller donates the input."""

import unittest

import numpy as np

import trunnion
from onnx_support import load_onnx, save_onnx
from support import DEVICE, MODULE, aligned, assert_same, counting, load

model = trunnion.load(MODULE, DEVICE)
device = model.device


class Unversioned:
    """Exports an array as JAX does, in a capsule that cannot say whether it is read-only."""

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
        a, array, tensor = counting(8, 8), counting(8, 8), device.tensor(counting(8, 8))
        results = [model.accumulate(a, a, c) for c in (array, tensor, Unversioned(array), a)]
        for result in results:
            assert_same(result, a @ a + a)
        for kept in a, array, tensor.numpy():
            np.testing.assert_array_equal(kept, counting(8, 8))

    def test_a_write_that_no_result_shows_does_not_reach_the_input(self):
        x, part = counting(32), -counting(16)
        assert_same(model.patch(x, part), 2 * np.concatenate([x[:16], part]))
        np.testing.assert_array_equal(x, counting(32))

    def test_neither_a_result_nor_the_state_follows_a_later_change(self):
        x, own = counting(16), trunnion.load(MODULE, DEVICE)
        same, (listed,) = own.same(x), own.list([x])
        own.keep(x)
        x[:] = 0
        for result in same, listed, own.keep(x):
            assert_same(result, counting(16))


class Donation(unittest.TestCase):
    def test_a_donated_array_is_updated_in_place(self):
        for each in model, load(in_place=False):
            a, c = counting(8, 8), counting(8, 8)
            result = np.from_dlpack(each.accumulate(a, a, c, donate=[2]))
            np.testing.assert_array_equal(result, a @ a + a)
            self.assertEqual(result.ctypes.data, c.ctypes.data)

    def test_a_read_only_array_never_changes(self):
        for wrap in read_only, Unversioned:
            a, c = counting(8, 8), counting(8, 8)
            assert_same(model.accumulate(a, a, wrap(c), donate=[2]), a @ a + a)
            np.testing.assert_array_equal(c, a)
            with self.assertRaisesRegex(ValueError, "read-only"):
                device.tensor(wrap(c), copy=False)

    def test_an_array_that_is_donated_and_read_gives_the_right_result(self):
        a, c = counting(8, 8), counting(8, 8)
        assert_same(model.accumulate(c, c, c, donate=(2,)), a @ a + a)

    def test_a_position_must_name_an_input(self):
        with self.assertRaisesRegex(ValueError, "donate names input 1"):
            model.same(counting(4), donate=[1])


class DeclaredWrites(unittest.TestCase):
    def test_the_write_reaches_an_array_at_any_address(self):
        for offset in 0, 4:
            total = aligned(counting(16), offset)
            model.increase(total, counting(16))
            np.testing.assert_array_equal(total, 2 * counting(16))

    def test_the_write_reaches_a_tensor_on_another_device(self):
        total = trunnion.Device("local-sync").tensor(counting(16))
        model.increase(total, counting(16))
        assert_same(total, 2 * counting(16))

    def test_an_array_that_cannot_take_the_write_is_rejected(self):
        for total, reason in (read_only(counting(16)), "read-only"), (counting(32)[::2], "contig"):
            with self.assertRaisesRegex(ValueError, f"declares that it writes.*{reason}"):
                model.increase(total, counting(16))

    def test_a_model_that_copies_every_input_keeps_the_write_to_itself(self):
        total = counting(16)
        assert_same(load(in_place=False).increase(total, total), 2 * counting(16))
        np.testing.assert_array_equal(total, counting(16))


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
