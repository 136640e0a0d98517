"""Diagnostics reach the logger `trunnion`."""

import logging
import os
import subprocess
import sys
import threading
import unittest

import trunnion
from support import DEVICE, MODULE, aligned, arange, fork

PTX = b".version 8.0\n.target sm_80\n.address_size 64\n"
TRACE = 5


class Logging(unittest.TestCase):
    def log_a_reason(self):
        device = trunnion.Device(DEVICE)
        with self.assertLogs("trunnion", logging.DEBUG) as logs:
            device.can_run(PTX)
        self.assertRegex(logs.output[0], "^DEBUG:trunnion:.*cannot run an image.*cuda-ptx")

    def test_a_reason_is_logged(self):
        self.log_a_reason()

    def test_a_copy_is_logged_only_at_the_lowest_level(self):
        misaligned = aligned(arange(4), offset=4)
        with self.assertLogs("trunnion", TRACE) as logs:
            device = trunnion.load(MODULE, DEVICE).device
            worker = threading.Thread(target=device.tensor, args=[misaligned])
            worker.start()
            worker.join()
        self.assertRegex(logs.output[-1], "copying an array of 16 bytes.*not aligned")
        with self.assertNoLogs("trunnion", logging.DEBUG):
            device.tensor(misaligned)

    def test_a_script_sees_the_log_and_exits(self):
        code = (
            "import logging, sys, trunnion; logging.basicConfig(level=5, stream=sys.stdout);"
            "trunnion.load(sys.argv[1]); trunnion.devices()"
        )
        output = subprocess.check_output([sys.executable, "-c", code, MODULE], text=True)
        self.assertIn("DEBUG:trunnion:opened local-task", output)

    def test_a_forked_child_logs(self):
        self.log_a_reason()
        if (child := fork()) == 0:
            try:
                self.log_a_reason()
                os._exit(0)
            finally:
                os._exit(1)
        self.assertEqual(os.waitpid(child, 0)[1], 0)

    def test_nothing_is_printed_by_default(self):
        code = "import logging, sys, trunnion; trunnion.load(sys.argv[1]); trunnion.devices()"
        outcome = subprocess.run([sys.executable, "-c", code, MODULE], capture_output=True)
        self.assertEqual((outcome.returncode, outcome.stdout, outcome.stderr), (0, b"", b""))


unittest.main()
