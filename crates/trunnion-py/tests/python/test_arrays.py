"""The inputs and outputs of calls on the CPU, and whose memory they use."""

import gc
import itertools
import pickle
import unittest
import weakref

import ml_dtypes
import numpy as np

import trunnion
from support import DEVICE, MODULE, ROOT, aligned, arange, assert_same, load

model, in_place = load(), load(in_place=True)
device = model.device


def is_used_in_place(array, donate=(0,)):
    output = in_place.same(array, donate=donate)
    assert_same(output, np.asarray(array, array.dtype.newbyteorder("=")))
    return np.shares_memory(np.from_dlpack(output), array)


class Inputs(unittest.TestCase):
    def test_a_donated_array_is_used_in_place_when_possible(self):
        self.assertTrue(is_used_in_place(arange(4, 16)))
        self.assertTrue(is_used_in_place(arange(4, 16)[2:, None]))
        self.assertFalse(is_used_in_place(arange(4, 16), donate=()))

    def test_an_array_is_copied_when_it_cannot_be_used_in_place(self):
        read_only = arange(16)
        read_only.flags.writeable = False
        field = np.zeros(5, [("byte", "u1"), ("number", "f4")])
        field["number"] = arange(5)
        misaligned = [aligned(arange(16), offset) for offset in (1, 4, 16, 32)]
        swapped = aligned(arange(16).astype(">f4"))
        repeated = np.broadcast_to(arange(3, 1), (2, 3, 4))
        for array in [*misaligned, read_only, swapped, field["number"], repeated, np.float32(3)]:
            with self.subTest(array=array):
                self.assertFalse(is_used_in_place(array))

    def test_every_layout_is_read_in_order(self):
        steps = [slice(None), slice(None, None, -1), slice(1, None, 2), slice(2, 3)]
        for dtype in "u1", "i2", "f4", "f8", "c16":
            whole = arange(3, 4, 5).astype(dtype)
            for index in itertools.product(steps, repeat=3):
                for axes in itertools.permutations(range(3)):
                    array = whole[index].transpose(axes)
                    self.assertEqual(in_place.same(array).numpy().tolist(), array.tolist())

    def test_every_type_round_trips(self):
        builtin = [
            "?",
            "i1",
            "i2",
            "i4",
            "i8",
            "u1",
            "u2",
            "u4",
            "u8",
            "f2",
            "f4",
            "f8",
            "c8",
            "c16",
        ]
        for dtype in [*builtin, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]:
            array = arange(2, 3).astype(dtype)
            for given in array, array.T, array[1, 1]:
                with self.subTest(given=given):
                    self.assertEqual(model.same(given).dtype, array.dtype.name)
                    assert_same(model.same(given), given)

    def test_an_undeclared_write_does_not_change_the_input(self):
        x, part = arange(32), -arange(16)
        assert_same(model.patch(x, part), 2 * np.concatenate([x[:16], part]))
        np.testing.assert_array_equal(x, arange(32))
        in_place.patch(x, part, donate=[0])
        self.assertEqual(x[-1], -15, "this test needs the compiler to write to x in place")

    def test_a_read_only_array_never_changes(self):
        x = arange(32)
        x.flags.writeable = False
        in_place.patch(x, -arange(16))
        np.testing.assert_array_equal(x, arange(32))

    def test_a_model_keeps_a_copy_of_its_input(self):
        x, fresh = arange(16), load()
        self.assertIsNone(fresh.keep(x))
        x[:] = 0
        assert_same(fresh.keep(x), arange(16))

    def test_storage_is_written_in_place_or_rejected(self):
        x, storage = arange(16), arange(16)
        model.add_into(x, storage)
        np.testing.assert_array_equal(storage, 2 * x)
        with self.assertRaisesRegex(ValueError, "input 1.*not aligned"):
            model.add_into(x, aligned(x, 4))

    def test_numbers_and_lists_round_trip(self):
        self.assertEqual(model.numbers(np.int8(21), 1.5), (42, -1.5))
        number, (tensor, data), nothing = model.list([7, [arange(2), b"ab"], None])
        self.assertEqual((number, data, nothing), (7, b"ab", None))
        assert_same(tensor, arange(2))

    def test_device_tensor_copies_unless_copy_is_false(self):
        x = arange(16)
        copy, shared = device.tensor(x), device.tensor(x, copy=False)
        shared.write(x[::-1])
        np.testing.assert_array_equal(x, arange(16)[::-1])
        assert_same(copy, arange(16))
        with self.assertRaisesRegex(ValueError, "not contiguous"):
            device.tensor(x[::2], copy=False)
        with self.assertRaisesRegex(ValueError, r"\[16\] of f32.*\[16\] of i32"):
            copy.write(x.astype(np.int32))

    def test_a_submission_uses_arrays_in_place_or_rejects_them(self):
        recorder = device.record()
        recorder.copy(recorder.slot(16), recorder.slot(16))
        step, target = recorder.finish(), aligned(arange(4), 4)
        device.submit(step, -arange(4), target).wait(timeout=60)
        np.testing.assert_array_equal(target, -arange(4))
        with self.assertRaisesRegex(ValueError, "slot 1.*not contiguous"):
            device.submit(step, target, arange(8)[::2])
        with self.assertRaisesRegex(ValueError, "slot 1.*converted"):
            device.submit(step, target, arange(4).astype(">f4"))


class Outputs(unittest.TestCase):
    def test_an_output_keeps_the_input_that_it_aliases_alive_until_dropped(self):
        x = arange(1024)
        memory, view = weakref.ref(x.base), np.from_dlpack(in_place.same(x, donate=[0]))
        del x
        self.assertIsNotNone(memory())
        np.testing.assert_array_equal(view, arange(1024))
        del view
        model.constant()
        self.assertIsNone(memory())

    def test_outputs_outlive_later_calls_and_their_model(self):
        fresh = load()
        totals = [np.from_dlpack(fresh.tally(arange(4))) for _ in range(5)]
        del fresh
        gc.collect()
        device.trim()
        np.testing.assert_array_equal(totals, np.outer(range(1, 6), arange(4)))

    def test_writing_to_an_output_changes_no_constant_or_state(self):
        fresh = load()
        np.from_dlpack(fresh.constant())[:] = 0
        assert_same(fresh.constant(), arange(4) + 1)
        np.from_dlpack(fresh.tally(arange(4)))[:] = 0
        assert_same(fresh.tally(arange(4)), 2 * arange(4))

    def test_dlpack_shares_and_numpy_copies(self):
        output = model.add(arange(4), arange(4))
        view = np.from_dlpack(output, copy=False)
        self.assertTrue(np.shares_memory(view, np.from_dlpack(output)))
        self.assertFalse(np.shares_memory(view, np.from_dlpack(output, copy=True)))
        self.assertFalse(np.shares_memory(view, output.numpy()))
        self.assertTrue(output.numpy().flags.writeable)


class Loading(unittest.TestCase):
    def test_functions_are_attributes(self):
        self.assertIn("add", dir(model))
        self.assertIs(model.functions["add"], model.add)
        self.assertIsNone(model.functions["has.a.dot"]())
        self.assertEqual(repr(model.add), "<trunnion.Function add(?xf32, ?xf32) -> ?xf32>")
        with self.assertRaisesRegex(AttributeError, "no function 'ad'.*add, same"):
            model.ad()

    def test_the_default_device_equals_the_device_opened_by_name(self):
        self.assertEqual(trunnion.load(MODULE).device, trunnion.Device("cpu"))
        self.assertIn(DEVICE, trunnion.devices())

    def test_errors_are_ordinary_exceptions(self):
        x, endless = arange(4), []
        endless.append(endless)
        digits = ROOT / "models/digits/digits.vmfb"
        cases = [
            (FileNotFoundError, "absent.vmfb", lambda: trunnion.load("absent.vmfb")),
            (
                FileNotFoundError,
                "absent.irpa",
                lambda: trunnion.load(digits, "cpu", {"": "absent.irpa"}),
            ),
            (ValueError, "cannot load", lambda: trunnion.load(__file__)),
            (ValueError, "", lambda: trunnion.load(digits.read_bytes()[:999])),
            (LookupError, "local-sync", lambda: trunnion.load(digits, "cdua")),
            (RuntimeError, "cannot open", lambda: trunnion.Device("local-sync:7")),
            (TypeError, "takes 2 inputs", lambda: model.add(x)),
            (TypeError, "DLPack, not str", lambda: model.add(x, "x")),
            (TypeError, "elements of object", lambda: model.same(np.array([None]))),
            (TypeError, "integer", lambda: model.numbers(1.5, 1.5)),
            (OverflowError, "", lambda: model.numbers(2**40, 1.5)),
            (ValueError, "must be 4xf32, but is 4xf64", lambda: model.tally(np.zeros(4))),
            (ValueError, "but is a list", lambda: model.tally([1.0, 2.0, 3.0, 4.0])),
            (ValueError, "nested", lambda: model.list(endless)),
            (ValueError, "shape", lambda: device.empty([2**40, 2**40], "f4")),
            (MemoryError, "", lambda: device.empty([2**60], "u1")),
            (TypeError, "pickle", lambda: pickle.dumps(device.record())),
        ]
        for exception, phrase, bad_call in cases:
            with self.subTest(phrase), self.assertRaisesRegex(exception, phrase):
                bad_call()
        assert_same(model.add(x, x), 2 * x)


if __name__ == "__main__":
    unittest.main()
