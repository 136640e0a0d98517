"""Runs on each rank of an MPI job. With two ranks, this program initialises MPI, as mpi4py does."""

import contextlib
import ctypes
import os
import tempfile
import unittest

import ml_dtypes
import numpy as np

import trunnion
from support import DEVICE, assert_same, examples

RANK, COUNT = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ["RANK", "SIZE"])
MODULE = os.environ["TRUNNION_TEST_COLLECTIVES"]
THREAD_MULTIPLE = 3

mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL) if COUNT == 2 else None
if mpi:
    assert mpi.MPI_Init_thread(None, None, THREAD_MULTIPLE, ctypes.byref(ctypes.c_int())) == 0
model = trunnion.load(MODULE, DEVICE)


def inputs(length):
    """Returns one row for each rank. Every rank gets the same rows."""
    return np.random.default_rng(length).normal(size=(COUNT, length)).astype("f4")


def barrier():
    assert mpi.MPI_Barrier(ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world"))) == 0


class Collectives(unittest.TestCase):
    def test_the_documented_mlp_matches_numpy(self):
        (example,) = examples(on_gpu=False, page="docs/multi-device.md")
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            os.symlink(os.environ["TRUNNION_TEST_MLP"], "mlp.vmfb")
            exec(example, {})

    def test_shapes_may_change_between_calls(self):
        for length in [4, 40_000, 8]:
            x = inputs(length)
            assert_same(model.gather(x[RANK]), x.ravel())
            largest, exchanged = model.scatter(x[RANK])
            parts = np.hsplit(x, COUNT)[RANK]
            assert_same(largest, parts.max(axis=0))
            assert_same(exchanged, parts.ravel())

    def test_a_static_gather_runs_on_a_split_channel(self):
        x = np.arange(3 * COUNT, dtype="i4").reshape(COUNT, 3)
        for _ in range(2):
            assert_same(model.gather_pairs(x[RANK]), x.reshape(-1, 6)[RANK // 2])

    def test_a_rank_without_a_sender_receives_zeros(self):
        x, after = inputs(4), (RANK + 1) % COUNT
        assert_same(model.shift(x[RANK], after, (RANK - 1) % COUNT), x[RANK - 1])
        shifted = model.shift(x[RANK], after or -1, RANK - 1)
        assert_same(shifted, x[RANK - 1] if RANK else np.zeros(4, "f4"))

    def test_halves_are_rounded_once(self):
        a, b = inputs(64).astype("f2"), inputs(64).astype(ml_dtypes.bfloat16)
        total, mean = model.halves(a[RANK], b[RANK])
        assert_same(total, a.astype("f4").sum(axis=0).astype(a.dtype))
        assert_same(mean, b.astype("f4").mean(axis=0).astype(b.dtype))
        np.testing.assert_array_equal(a, inputs(64).astype("f2"))

    def test_the_model_works_after_mismatched_sizes(self):
        with self.assertRaisesRegex(RuntimeError, "rank 0 has all-gather of 8 bytes of f32"):
            model.gather(np.zeros(3 if RANK else 2, "f4"))
        assert_same(model.gather(inputs(2)[RANK]), inputs(2).ravel())

    @unittest.skipUnless(mpi, "trunnion does not finalise MPI after a timeout, which fails the job")
    def test_waiting_for_a_stuck_rank_times_out(self):
        impatient = trunnion.load(MODULE, "local-sync", collective_timeout=2)
        barrier()
        impatient.gather(inputs(2)[RANK])
        if RANK == 0:
            for message in ["did not respond within", "unusable after an earlier error"]:
                with self.assertRaisesRegex(RuntimeError, message):
                    impatient.gather(inputs(2)[RANK])
        barrier()


if __name__ == "__main__":
    is_successful = unittest.main(exit=False).result.wasSuccessful()
    if mpi and is_successful:
        assert mpi.MPI_Finalize() == 0
    raise SystemExit(not is_successful)
