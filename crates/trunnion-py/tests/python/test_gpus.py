"""Interrupts and forks on each GPU. `../python.rs` compiles `gpus.mlir`."""

import os
import signal
import subprocess
import sys
import threading
import unittest
from pathlib import Path

import trunnion
from support import DEVICE, assert_same, counting

MODULE = os.environ["TRUNNION_TEST_LOOP"]

# A process that a shell starts in the background inherits that it ignores Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)

FORK = """if True:
    from support import fork
    from test_gpus import *
    model = trunnion.load(MODULE, DEVICE)
    tensor = model.repeat(counting(4), 1.0)
    if fork() == 0:
        uses = tensor.numpy, lambda: model.repeat(tensor, 1.0), lambda: trunnion.Device(DEVICE)
        for use in uses:
            with unittest.TestCase().assertRaisesRegex(RuntimeError, "forked"):
                use()
        assert_same(trunnion.Device("cpu").tensor(counting(4)), counting(4))
        sys.exit(0)
    assert os.wait()[1] == 0
    assert_same(model.repeat(tensor, 2.0), 6 * counting(4))
"""


class Gpus(unittest.TestCase):
    def test_ctrl_c_ends_a_call_and_the_model_goes_on(self):
        model = trunnion.load(MODULE, DEVICE)
        for _ in range(2):
            with self.assertRaises(KeyboardInterrupt):
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
                model.repeat(counting(4), 2e9)
            for _ in range(3):
                assert_same(model.repeat(counting(4), 2.0), 3 * counting(4))

    def test_a_forked_child_gets_errors_and_exits_without_harm_to_its_parent(self):
        command = [sys.executable, "-W", "ignore", "-c", FORK]
        done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)


if __name__ == "__main__":
    unittest.main()
