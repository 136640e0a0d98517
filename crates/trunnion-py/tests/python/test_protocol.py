"""DLPack, with mock libraries that use legacy capsules, unusual fields or malformed fields."""

import ctypes
import sys
import threading
import unittest

import numpy as np

from support import arange, assert_same, load

model, in_place = load(), load(in_place=True)
CPU, ONE_API = (1, 0), (14, 0)

_capsule_pointer = ctypes.pythonapi.PyCapsule_GetPointer
_capsule_pointer.restype, _capsule_pointer.argtypes = (
    ctypes.c_void_p,
    [ctypes.py_object, ctypes.c_char_p],
)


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
    def from_capsule(cls, capsule):
        return cls.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))


class Producer:
    """Exports an array, and overwrites the given fields of its DLPack struct."""

    def __init__(self, array, device=CPU, **fields):
        self.array, self.device, self.fields = array, device, fields

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, **request):
        self.request = request
        capsule = self.array.__dlpack__(max_version=(1, 0))
        for name, value in self.fields.items():
            setattr(Managed.from_capsule(capsule), name, value)
        return capsule


class Legacy(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def numbers(*values):
    return (ctypes.c_int64 * len(values))(*values)


class Importing(unittest.TestCase):
    def test_any_producer_is_used_in_place(self):
        x = arange(16)
        offset = Producer(x, data=x.ctypes.data - 12, byte_offset=12)
        pinned = Producer(x, (3, 0), device_type=3)
        for producer in Producer(x), Producer(x, strides=None), offset, pinned:
            output = in_place.same(producer, donate=[0])
            self.assertEqual(np.from_dlpack(output).ctypes.data, x.ctypes.data)

    def test_a_negative_stride_may_be_written_as_cupy_does(self):
        x = arange(4)[::-1]
        assert_same(model.same(Producer(x, strides=numbers((2**64 - 4) // 4))), x)

    def test_an_array_on_an_unsupported_device_is_requested_as_a_host_copy(self):
        producer = Producer(arange(4), ONE_API)
        assert_same(model.same(producer), arange(4))
        self.assertEqual((producer.request["dl_device"], producer.request["copy"]), (CPU, True))

    def test_each_import_is_released_once_even_if_the_call_fails(self):
        x = arange(16)
        before = sys.getrefcount(x)
        for each in model, in_place:
            for _ in range(50):
                each.add(x, Legacy(x))
                each.same(x).__dlpack__()
                self.assertRaises(ValueError, each.tally, x)
                self.assertRaises(TypeError, each.add, x, "x")
                self.assertRaises(BufferError, each.same, Producer(x, major=2))
        self.assertEqual(sys.getrefcount(x), before)

    def test_a_malformed_description_is_rejected(self):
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
                model.same(Producer(arange(4), **fields))
        for fields in {"lanes": 4}, {"code": 3}, {"bits": 24}:
            with self.subTest(fields), self.assertRaises(TypeError):
                model.same(Producer(arange(4), **fields))

    def test_a_producers_exception_propagates(self):
        with self.assertRaises(AttributeError) as caught:
            model.add(arange(4), Producer(None))
        self.assertIn("input 1 of add", caught.exception.__notes__[0])


class Exporting(unittest.TestCase):
    def test_the_description_follows_dlpack_h(self):
        x = arange(2, 3, 4).astype(np.uint16)
        capsule = model.same(x).__dlpack__(max_version=(1, 9), copy=True)
        m = Managed.from_capsule(capsule)
        self.assertEqual((m.major, m.flags, m.device_type, m.device_id), (1, 2, *CPU))
        self.assertEqual((m.code, m.bits, m.lanes, m.byte_offset), (1, 16, 1, 0))
        self.assertEqual((m.shape[: m.ndim], m.strides[: m.ndim]), ([2, 3, 4], [12, 4, 1]))
        self.assertEqual(ctypes.string_at(m.data, x.nbytes), x.tobytes())

    def test_a_legacy_consumer_is_supported(self):
        np.testing.assert_array_equal(np.from_dlpack(Legacy(model.same(arange(4)))), arange(4))

    def test_another_device_is_rejected(self):
        with self.assertRaises(BufferError):
            model.same(arange(4)).__dlpack__(dl_device=(2, 0))

    def test_a_consumer_may_call_the_deleter_on_any_thread_without_the_gil(self):
        x, used = arange(16), b"used_dltensor_versioned"
        before = sys.getrefcount(x)
        capsule = in_place.same(x, donate=[0]).__dlpack__(max_version=(1, 0))
        managed = Managed.from_capsule(capsule)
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
