"""The GIL, Ctrl-C, threads and processes.

No test depends on timing: the module's `hold` function spins until the test releases it.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import trunnion
from support import CPU_MODULE, aligned, arange, assert_same, load

# A process that a shell starts in the background inherits an ignored SIGINT, so restore it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def hold_flags(released=False):
    """Returns the two flags of `hold`: whether the call has started, and whether it may return."""
    return aligned(np.array([0, released], np.int32))


def when_started(flags, action):
    """Runs `action` on another thread, once a call of `hold` on the flags `flags` has started."""

    def watch():
        while not flags[0]:
            time.sleep(0.001)
        action()

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    return thread


def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


class Waiting(unittest.TestCase):
    def test_other_threads_run_during_a_call(self):
        for earlier_calls in 0, 20:
            model, flags = load(), hold_flags()
            for _ in range(earlier_calls):
                model.hold(hold_flags(released=True), 1, None)
            thread = when_started(flags, lambda flags=flags: flags.put(1, 1))
            model.hold(flags, 1, None)
            thread.join()
            self.assertEqual(flags.tolist(), [1, 1])

    def interrupt(self, model, flags, mark, unused=None):
        when_started(flags, press_ctrl_c)
        with self.assertRaises(KeyboardInterrupt):
            model.hold(flags, mark, unused)

    def test_ctrl_c_stops_a_call_and_the_model_stays_consistent(self):
        for device in "local-task", "local-sync":
            model, flags = trunnion.load(CPU_MODULE, device), hold_flags()
            model.tally(arange(4))
            self.interrupt(model, flags, 1)
            flags[0] = 0
            assert_same(model.tally(arange(4)), 2 * arange(4))
            self.assertEqual(flags.tolist(), [0, 0], "the interrupted call kept writing")

    def test_ctrl_c_ends_a_slow_call_that_follows_quick_calls(self):
        for inputs in (
            (1, np.int64(1)),
            (1000, np.int64(1)),
            (1, np.int64(1000)),
            (1, arange(1000)),
        ):
            model, flags = load(), hold_flags()
            for _ in range(5):
                model.hold(hold_flags(released=True), 1, np.int64(1))
            self.interrupt(model, flags, *inputs)
            model.constant()

    def test_ctrl_c_ends_a_quick_call_that_waits_for_another_call(self):
        model, flags = load(), hold_flags()
        model.constant()
        holder = threading.Thread(target=model.hold, args=(flags, 1, None))
        holder.start()
        when_started(flags, lambda: None).join()
        with self.assertRaises(KeyboardInterrupt):
            threading.Timer(0.1, press_ctrl_c).start()
            model.constant()
        flags[1] = 1
        holder.join()

    def test_an_interrupted_program_ends(self):
        program = """if True:
            from test_waiting import *
            flags = hold_flags()
            when_started(flags, press_ctrl_c)
            load().hold(flags, 1, None)
        """
        done = subprocess.run(
            [sys.executable, "-c", program], cwd=Path(__file__).parent, capture_output=True
        )
        self.assertEqual(done.returncode, -signal.SIGINT, done.stderr)
        self.assertTrue(done.stderr.endswith(b"KeyboardInterrupt\n"), done.stderr)

    def test_threads_share_a_model(self):
        for model in load(), load(in_place=True):

            def work(seed, model=model):
                x = aligned(arange(64) + seed)
                return all((np.from_dlpack(model.add(x, x)) == 2 * x).all() for _ in range(200))

            with ThreadPoolExecutor(4) as pool:
                self.assertEqual(list(pool.map(work, range(4))), [True] * 4)

    def test_a_forked_process_loads_a_model_of_its_own(self):
        parent, flags = load(), hold_flags()
        self.interrupt(parent, flags, 1)

        def work():
            model, x = load(), arange(1 << 20)
            assert model.device == parent.device
            assert_same(model.add(x, x), 2 * x)

        child = multiprocessing.get_context("fork").Process(target=work)
        with warnings.catch_warnings(action="ignore"):
            child.start()
        flags[1] = 1
        child.join()
        self.assertEqual(child.exitcode, 0)


if __name__ == "__main__":
    unittest.main()
