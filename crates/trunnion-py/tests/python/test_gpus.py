"""Interrupts and forks on each GPU. `../python.rs` compiles `gpus.mlir`."""

import os
import signal
import subprocess
import sys
import threading
import unittest
from pathlib import Path

import trunnion
from support import DEVICE, arange, assert_same

MODULE = os.environ["TRUNNION_TEST_LOOP"]

# A process that a shell starts in the background inherits an ignored SIGINT, so restore it.
signal.signal(signal.SIGINT, signal.default_int_handler)

FORK = """if True:
    from support import fork
    from test_gpus import *
    model = trunnion.load(MODULE, DEVICE)
    tensor = model.repeat(arange(4), 1.0)
    if fork() == 0:
        uses = tensor.numpy, lambda: model.repeat(tensor, 1.0), lambda: trunnion.Device(DEVICE)
        for use in uses:
            with unittest.TestCase().assertRaisesRegex(RuntimeError, "forked"):
                use()
        assert_same(trunnion.Device("cpu").tensor(arange(4)), arange(4))
        sys.exit(0)
    assert os.wait()[1] == 0
    assert_same(model.repeat(tensor, 2.0), 6 * arange(4))
"""


class Gpus(unittest.TestCase):
    def test_ctrl_c_ends_a_call_and_the_model_stays_usable(self):
        model = trunnion.load(MODULE, DEVICE)
        for _ in range(2):
            with self.assertRaises(KeyboardInterrupt):
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
                model.repeat(arange(4), 2e9)
            for _ in range(3):
                assert_same(model.repeat(arange(4), 2.0), 3 * arange(4))

    def test_a_forked_child_gets_errors_and_exits_without_harm_to_its_parent(self):
        command = [sys.executable, "-W", "ignore", "-c", FORK]
        done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)


if __name__ == "__main__":
    unittest.main()
