"""DLPack, with libraries that are older, stranger or more careless than numpy."""

import ctypes
import sys
import threading
import unittest

import numpy as np

from support import assert_same, counting, load

model, in_place = load(), load(in_place=True)
CPU, ONE_API = (1, 0), (14, 0)

_pointer_of = ctypes.pythonapi.PyCapsule_GetPointer
_pointer_of.restype, _pointer_of.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]


class Managed(ctypes.Structure):
    """`DLManagedTensorVersioned`, as `dlpack.h` declares it."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.CFUNCTYPE(None, ctypes.c_void_p)),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    @classmethod
    def inside(cls, capsule):
        return cls.from_address(_pointer_of(capsule, b"dltensor_versioned"))


class Producer:
    """Exports an array with some fields changed."""

    def __init__(self, array, device=CPU, **fields):
        self.array, self.device, self.fields = array, device, fields

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, **request):
        self.request = request
        capsule = self.array.__dlpack__(max_version=(1, 0))
        for name, value in self.fields.items():
            setattr(Managed.inside(capsule), name, value)
        return capsule


class Legacy(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def numbers(*values):
    return (ctypes.c_int64 * len(values))(*values)


class Importing(unittest.TestCase):
    def test_any_producer_is_used_in_place(self):
        x = counting(16)
        offset = Producer(x, data=x.ctypes.data - 12, byte_offset=12)
        pinned = Producer(x, (3, 0), device_type=3)
        for producer in Producer(x), Producer(x, strides=None), offset, pinned:
            output = in_place.same(producer, donate=[0])
            self.assertEqual(np.from_dlpack(output).ctypes.data, x.ctypes.data)

    def test_a_negative_stride_may_be_written_as_cupy_does(self):
        x = counting(4)[::-1]
        assert_same(model.same(Producer(x, strides=numbers((2**64 - 4) // 4))), x)

    def test_a_device_that_we_cannot_reach_is_asked_for_a_copy(self):
        producer = Producer(counting(4), ONE_API)
        assert_same(model.same(producer), counting(4))
        self.assertEqual((producer.request["dl_device"], producer.request["copy"]), (CPU, True))

    def test_each_loan_ends_once_whatever_becomes_of_the_call(self):
        x = counting(16)
        before = sys.getrefcount(x)
        for each in model, in_place:
            for _ in range(50):
                each.add(x, Legacy(x))
                each.same(x).__dlpack__()
                self.assertRaises(ValueError, each.tally, x)
                self.assertRaises(TypeError, each.add, x, "x")
                self.assertRaises(BufferError, each.same, Producer(x, major=2))
        self.assertEqual(sys.getrefcount(x), before)

    def test_a_description_that_cannot_be_right_is_refused(self):
        for fields in [
            {"ndim": -1},
            {"shape": None},
            {"shape": numbers(-4)},
            {"shape": numbers(2**62)},
            {"strides": numbers(2**60)},
            {"data": None},
            {"device_type": 2},
        ]:
            with self.subTest(fields), self.assertRaises(BufferError):
                model.same(Producer(counting(4), **fields))
        for fields in {"lanes": 4}, {"code": 3}, {"bits": 24}:
            with self.subTest(fields), self.assertRaises(TypeError):
                model.same(Producer(counting(4), **fields))

    def test_a_producers_own_exception_is_passed_on(self):
        with self.assertRaises(AttributeError) as caught:
            model.add(counting(4), Producer(None))
        self.assertIn("input 1 of add", caught.exception.__notes__[0])


class Exporting(unittest.TestCase):
    def test_the_description_is_as_the_header_says(self):
        x = counting(2, 3, 4).astype(np.uint16)
        capsule = model.same(x).__dlpack__(max_version=(1, 9), copy=True)
        m = Managed.inside(capsule)
        self.assertEqual((m.major, m.flags, m.device_type, m.device_id), (1, 2, *CPU))
        self.assertEqual((m.code, m.bits, m.lanes, m.byte_offset), (1, 16, 1, 0))
        self.assertEqual((m.shape[: m.ndim], m.strides[: m.ndim]), ([2, 3, 4], [12, 4, 1]))
        self.assertEqual(ctypes.string_at(m.data, x.nbytes), x.tobytes())

    def test_an_older_consumer_is_served(self):
        np.testing.assert_array_equal(np.from_dlpack(Legacy(model.same(counting(4)))), counting(4))

    def test_another_device_is_refused(self):
        with self.assertRaises(BufferError):
            model.same(counting(4)).__dlpack__(dl_device=(2, 0))

    def test_a_consumer_may_end_its_loan_on_any_thread_without_the_gil(self):
        x, used = counting(16), b"used_dltensor_versioned"
        before = sys.getrefcount(x)
        capsule = in_place.same(x, donate=[0]).__dlpack__(max_version=(1, 0))
        managed = Managed.inside(capsule)
        ctypes.pythonapi.PyCapsule_SetName(ctypes.py_object(capsule), used)
        del capsule
        self.assertEqual(sys.getrefcount(x), before + 1)
        thread = threading.Thread(target=managed.deleter, args=[ctypes.addressof(managed)])
        thread.start()
        thread.join()
        model.constant()
        self.assertEqual(sys.getrefcount(x), before)


if __name__ == "__main__":
    unittest.main()
