"""What the tests share. `../python.rs` sets the variables, and compiles `functions.mlir`."""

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

# Some tests would hang if they failed.
faulthandler.dump_traceback_later(240, exit=True)


def fork():
    """As `os.fork`, without the watchdog's thread, for which a child would wait as it exits."""
    faulthandler.cancel_dump_traceback_later()
    child = os.fork()
    signal.alarm(240)
    return child


def load(in_place=False):
    return trunnion.load(MODULE, DEVICE, in_place=in_place)


def aligned(values, offset=0):
    """A copy that starts `offset` bytes past a multiple of 64."""
    values = np.asarray(values)
    room = np.empty(values.nbytes + 64 + offset, np.uint8)
    start = -room.ctypes.data % 64 + offset
    array = room[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


def counting(*shape):
    return aligned(np.arange(np.prod(shape), dtype=np.float32).reshape(shape))


def assert_same(tensor, expected):
    np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)


def examples(on_gpu, page="docs/python.md"):
    """The code in the manual, either that which needs CUDA or the rest."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [block for block in blocks if ('"cuda"' in block) == on_gpu]
