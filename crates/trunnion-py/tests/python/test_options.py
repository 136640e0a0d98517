"""Device options, the attributes of exceptions, and queries about images."""

import os
import subprocess
import sys
import unittest

import trunnion
from support import CPU_MODULE

PTX = b".version 8.0\n.target sm_80\n.address_size 64\n"

# Prints how many threads the pool has after `statement`, in a process with no open device.
COUNT_THREADS = """
import pathlib, sys, time, trunnion
{statement}
def count():
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    return sum(name.startswith("trunnion-") and name[9].isdigit() for name in names)
deadline = time.monotonic() + 20
while count() < 3 and time.monotonic() < deadline:  # A thread names itself after it starts.
    time.sleep(0.01)
print(count())
"""


class Options(unittest.TestCase):
    def test_the_thread_count_overrides_the_environment(self):
        for statement in [
            "trunnion.Device('cpu', threads=3, move_workers=True, cache_dir='')",
            "trunnion.load(sys.argv[1], 'cpu', threads=3, cuda_rewrite=False)",
            "trunnion.load(sys.argv[1], threads=3, cuda_programmatic_edges=None)",
        ]:
            command = [sys.executable, "-c", COUNT_THREADS.format(statement=statement), CPU_MODULE]
            variables = os.environ | {"TRUNNION_CPU_THREADS": "invalid"}
            self.assertEqual(subprocess.check_output(command, env=variables), b"3\n")

    def test_an_open_device_keeps_its_options(self):
        device = trunnion.Device("cpu", threads=2)
        self.assertEqual(trunnion.Device("local-task"), device)
        self.assertEqual(trunnion.Device("local-task", threads=2), device)
        with self.assertRaisesRegex(ValueError, "already open with other options"):
            trunnion.Device("cpu", threads=3)
        with self.assertRaisesRegex(ValueError, "already open with other options"):
            trunnion.load(CPU_MODULE, device, threads=3)

    def test_a_mistyped_option_is_rejected(self):
        with self.assertRaisesRegex(TypeError, "'thread'; the device options are threads"):
            trunnion.load(CPU_MODULE, thread=2)
        with self.assertRaises(TypeError):
            trunnion.Device("local-sync", threads="2")

    def test_an_exception_has_a_vendor_status(self):
        with self.assertRaises(LookupError) as caught:
            trunnion.Device("tpu")
        self.assertIsNone(caught.exception.vendor_status)

    def test_an_image_is_examined_without_loading_it(self):
        device = trunnion.Device("local-sync")
        self.assertEqual(trunnion.executable_format(PTX), "cuda-ptx")
        self.assertFalse(device.can_run(PTX))
        for examine in [trunnion.executable_format, device.can_run]:
            with self.assertRaisesRegex(ValueError, "not an executable"):
                examine(b"text")


unittest.main()
