"""Shared test helpers. `../python.rs` sets the variables below, and compiles `functions.mlir`."""

import faulthandler
import os
import re
import signal
from pathlib import Path

import numpy as np

import trunnion

ROOT = Path(__file__).resolve().parents[4]
DEVICE = os.environ["TRUNNION_TEST_DEVICE"]
MODULE = os.environ["TRUNNION_TEST_MODULE"]
CPU_MODULE = os.environ["TRUNNION_TEST_CPU_MODULE"]

# A watchdog, because some tests hang when they fail.
faulthandler.dump_traceback_later(240, exit=True)


def fork():
    """Like `os.fork`, but replaces the watchdog thread, which a child would wait for at exit."""
    faulthandler.cancel_dump_traceback_later()
    child = os.fork()
    signal.alarm(240)
    return child


def load(in_place=False):
    return trunnion.load(MODULE, DEVICE, in_place=in_place)


def aligned(values, offset=0):
    """Returns a copy whose address is `offset` bytes past a multiple of 64."""
    values = np.asarray(values)
    storage = np.empty(values.nbytes + 64 + offset, np.uint8)
    start = -storage.ctypes.data % 64 + offset
    array = storage[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


def arange(*shape):
    """Returns an aligned float32 array of 0, 1, 2, ... in the given shape."""
    return aligned(np.arange(np.prod(shape), dtype=np.float32).reshape(shape))


def assert_same(tensor, expected):
    np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)


def examples(on_gpu, page="docs/python.md"):
    """Returns a page's Python samples: those that need CUDA if `on_gpu`, else the others."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [block for block in blocks if ('"cuda"' in block) == on_gpu]
