"""PyTorch, CuPy and JAX on an NVIDIA GPU.

Each ordering test queues a long sleep ahead of the work that must run first. Anything that could
synchronize the whole device, such as allocating or loading kernels, is done before the sleep.
"""

import contextlib
import importlib.util
import itertools
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import trunnion
from support import CPU_MODULE, arange, assert_same, examples, load

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

SLEEP_CYCLES = 300_000_000
N = 1 << 16

model, in_place = load(), load(in_place=True)
device = model.device
STREAMS = [torch.cuda.default_stream(), torch.cuda.Stream()]
TRUNNION_STREAM = torch.cuda.ExternalStream(device.stream)


def sleep_on(stream):
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(SLEEP_CYCLES)


def full(value):
    return torch.full((N,), float(value), device="cuda")


def record_copy():
    recorder = device.record()
    recorder.copy(recorder.slot(4 * N), recorder.slot(4 * N))
    step = recorder.finish()
    device.submit(step, full(0), full(0)).wait()
    return step


class Unordered:
    """Exports a tensor with DLPack's stream synchronization turned off."""

    def __init__(self, tensor):
        self.tensor = tensor
        self.__dlpack_device__ = tensor.__dlpack_device__

    def __dlpack__(self, **request):
        return self.tensor.__dlpack__(**request | {"stream": -1})


class Order(unittest.TestCase):
    """The stream tests also run with `Unordered`, to show that they detect missing ordering."""

    def test_a_call_waits_for_the_stream_that_writes_its_input(self):
        def call(model, stream, wrap):
            x, ones = full(0), full(1)
            model.add(x, x), x.copy_(x + 0)
            sleep_on(stream)
            with torch.cuda.stream(stream):
                x.copy_(ones)
                return set(model.add(wrap(x), wrap(x)).numpy())

        for each in model, in_place:
            for stream in STREAMS:
                self.assertEqual(call(each, stream, lambda x: x), {2})
                self.assertEqual(call(each, stream, Unordered), {0})

    def test_a_consumers_stream_waits_for_the_work_that_writes_a_tensor(self):
        def read(stream, wrap):
            ones, target, seen = device.tensor(full(1)), device.tensor(full(0)), full(9)
            seen.copy_(full(9))
            sleep_on(TRUNNION_STREAM)
            done = device.submit(step, ones, target)
            with torch.cuda.stream(stream):
                seen.copy_(torch.from_dlpack(wrap(target)))
                self.assertRaises(TimeoutError, done.wait, timeout=0)
            torch.cuda.synchronize()
            return set(seen.tolist())

        step = record_copy()
        for stream in STREAMS:
            self.assertEqual(read(stream, lambda x: x), {1})
            self.assertEqual(read(stream, Unordered), {0})

    def test_an_output_is_not_reused_while_a_consumer_that_dropped_it_reads_it(self):
        ones, seen = np.ones(N, np.float32), full(0)
        nines = 9 * ones
        for stream in STREAMS:
            for later_calls in 1, 200:
                output = model.add(ones, ones)
                sleep_on(stream)
                with torch.cuda.stream(stream):
                    seen.copy_(torch.from_dlpack(output))
                del output
                addresses = {
                    torch.from_dlpack(model.add(nines, nines)).data_ptr()
                    for _ in range(later_calls)
                }
                torch.cuda.synchronize()
                self.assertEqual(set(seen.tolist()), {2})
                self.assertLess(len(addresses), 100, "released memory must eventually be reused")

    def test_a_tensor_is_read_after_the_writes_of_a_library_that_shares_it(self):
        def submit(tensor):
            device.submit(step, tensor, target)
            return target.numpy()

        def exported():
            tensor = device.tensor(full(0))
            return tensor, torch.from_dlpack(tensor)

        def imported():
            view = full(0)
            return device.tensor(view, copy=False), view

        step, target, zeros = record_copy(), device.tensor(full(0)), device.tensor(full(0))
        readers = {
            "numpy": lambda tensor: tensor.numpy(),
            "call": lambda tensor: in_place.add(tensor, zeros).numpy(),
            "copying call": lambda tensor: model.add(tensor, zeros).numpy(),
            "host copy": lambda tensor: np.from_dlpack(tensor, device="cpu"),
            "submit": submit,
        }
        full(0).fill_(5), [read(zeros) for read in readers.values()]
        for name, stream, share, drops_view in itertools.chain(
            itertools.product(readers, STREAMS[:1], [exported], [False]),
            itertools.product(["call"], STREAMS[1:], [exported, imported], [False, True]),
        ):
            with self.subTest(name, share=share.__name__, drops_view=drops_view):
                tensor, view = share()
                sleep_on(stream)
                with torch.cuda.stream(stream):
                    view.fill_(5)
                if drops_view:
                    del view
                self.assertEqual(set(readers[name](tensor)), {5})

    def test_a_write_and_a_recorded_array_follow_the_writes_of_another_library(self):
        tensor, ones, recorder = device.tensor(full(0)), np.ones(N, np.float32), device.record()
        source, view = full(0), torch.from_dlpack(tensor)
        recorder.copy(source, tensor)
        step = recorder.finish()
        sleep_on(STREAMS[0])
        view.fill_(5)
        tensor.write(ones)
        self.assertEqual(set(view.tolist()), {1})
        sleep_on(STREAMS[0])
        source.fill_(7)
        device.submit(step).wait()
        self.assertEqual(set(view.tolist()), {7})

    def test_a_dropped_array_stays_alive_until_its_submission_completes(self):
        step, target = record_copy(), full(0)
        sleep_on(TRUNNION_STREAM)
        done = device.submit(step, full(1), target)
        others = [full(9) for _ in range(4)]
        done.wait()
        self.assertEqual((set(target.tolist()), len(others)), ({1}, 4))


class PyTorch(unittest.TestCase):
    def test_memory_is_shared_both_ways(self):
        x = full(3)
        back = torch.from_dlpack(in_place.same(x, donate=[0]))
        self.assertEqual((back.data_ptr(), back.device), (x.data_ptr(), x.device))
        self.assertNotEqual(torch.from_dlpack(in_place.same(x)).data_ptr(), x.data_ptr())

    def test_a_tensor_that_cannot_be_shared_is_copied(self):
        whole = torch.arange(60.0, device="cuda").reshape(3, 4, 5)
        cases = [
            whole.permute(2, 0, 1),
            whole[:, ::2],
            whole.ravel()[1:],
            whole[:1].expand(2, 4, 5),
        ]
        cases += [whole.cpu(), whole.cpu().pin_memory(), whole[1, 1, 1], whole[:0]]
        for x in cases:
            for each in in_place, trunnion.load(CPU_MODULE, "cpu", in_place=True):
                assert_same(each.same(x), x.cpu().numpy())

    def test_types_that_numpy_lacks_round_trip(self):
        for dtype in torch.bfloat16, torch.float8_e4m3fn, torch.bool, torch.int64:
            x = torch.arange(6.0, device="cuda").to(dtype)
            back = torch.from_dlpack(model.same(x))
            self.assertEqual((back.dtype, back.float().tolist()), (dtype, x.float().tolist()))

    def test_an_input_keeps_its_values(self):
        a = arange(8, 8)
        x = torch.tensor(a, device="cuda")
        assert_same(in_place.accumulate(x, x, x), a @ a + a)
        self.assertEqual(x.tolist(), a.tolist())

    def test_a_tensor_on_a_non_current_gpu_is_accepted(self):
        # One GPU is enough, because the test mocks PyTorch's current device.
        x, current = full(3), [1]

        class Switch:
            def __init__(self, index):
                self.index = index

            def __enter__(self):
                current.append(self.index)

            def __exit__(self, *_):
                current.pop()

        with mock.patch.multiple(torch.cuda, current_device=lambda: current[-1], device=Switch):
            self.assertEqual(set(in_place.add(x, x).numpy()), {6})
        self.assertEqual(current, [1])

    def test_a_tensor_that_needs_gradients_is_rejected(self):
        with self.assertRaisesRegex(BufferError, "detach"):
            model.same(full(1).requires_grad_())

    @unittest.skipUnless(shutil.which("nvcc"), "nvcc is not installed")
    def test_the_documented_example_runs(self):
        (example,), names = examples(on_gpu=True), {}
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            Path("saxpy.cu").write_text("""
            extern "C" __global__ void saxpy(float a, const float *x, float *y, unsigned n) {
              unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
              if (i < n) y[i] += a * x[i];
            }""")
            subprocess.run(["nvcc", "-ptx", "saxpy.cu"], check=True)
            exec(example, names)
        self.assertEqual([set(names[name].tolist()) for name in "abc"], [{1}, {3}, {7}])


@unittest.skipUnless(importlib.util.find_spec("cupy"), "CuPy is not installed")
class CuPy(unittest.TestCase):
    def test_arrays_are_exchanged_on_a_stream_that_is_then_destroyed(self):
        import cupy

        with cupy.cuda.Stream(non_blocking=True) as stream:
            x = cupy.arange(N, dtype="f4")
            self.assertEqual(cupy.from_dlpack(in_place.same(x, donate=[0])).data.ptr, x.data.ptr)
            y = cupy.from_dlpack(model.add(x, x[::-1]))
            self.assertEqual(set(y.get()), {N - 1})
        del stream, y
        device.trim()

    def test_managed_memory_is_accepted(self):
        import cupy

        x = cupy.ndarray(16, "f4", cupy.cuda.malloc_managed(64))
        x.set(arange(16))
        for each in model, in_place:
            assert_same(each.add(x, x), 2 * arange(16))
            self.assertEqual(cupy.from_dlpack(each.same(x)).tolist(), arange(16).tolist())

    def test_managed_memory_labelled_as_device_memory_is_accepted(self):
        import cupy

        x = cupy.ndarray(16, "f4", cupy.cuda.malloc_managed(64))
        x.set(arange(16))
        # PyTorch labels every GPU tensor as kDLCUDA.
        labelled = torch.as_tensor(x, device="cuda")
        self.assertEqual((labelled.data_ptr(), labelled.__dlpack_device__()[0]), (x.data.ptr, 2))
        for each in model, in_place:
            assert_same(each.add(labelled, labelled), 2 * arange(16))


@unittest.skipUnless(importlib.util.find_spec("jax"), "JAX is not installed")
class Jax(unittest.TestCase):
    def test_arrays_are_exchanged_and_keep_their_values(self):
        import jax.numpy as jnp

        a = arange(8, 8)
        x = jnp.asarray(a)
        y = jnp.from_dlpack(in_place.accumulate(x, x, x, donate=[2]))
        self.assertEqual((y.device.platform, y.tolist()), ("gpu", (a @ a + a).tolist()))
        self.assertEqual(x.tolist(), a.tolist())


if __name__ == "__main__":
    unittest.main()
