"""The GIL, Ctrl-C, threads and processes. No test is timed: `hold` lasts until it is let go."""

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
from support import CPU_MODULE, aligned, assert_same, counting, load

# A process that a shell starts in the background inherits that it ignores Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)


def words(is_let_go=False):
    return aligned(np.array([0, is_let_go], np.int32))


def once_held(held, act):
    """Has another thread act when a call of `hold` has begun."""

    def watch():
        while not held[0]:
            time.sleep(0.001)
        act()

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    return thread


def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


class Waiting(unittest.TestCase):
    def test_other_threads_run_during_a_call(self):
        for earlier_calls in 0, 20:
            model, held = load(), words()
            for _ in range(earlier_calls):
                model.hold(words(is_let_go=True), 1, None)
            thread = once_held(held, lambda held=held: held.put(1, 1))
            model.hold(held, 1, None)
            thread.join()
            self.assertEqual(held.tolist(), [1, 1])

    def interrupt(self, model, held, mark, unused=None):
        once_held(held, press_ctrl_c)
        with self.assertRaises(KeyboardInterrupt):
            model.hold(held, mark, unused)

    def test_ctrl_c_stops_a_call_and_the_model_stays_whole(self):
        for device in "local-task", "local-sync":
            model, held = trunnion.load(CPU_MODULE, device), words()
            model.tally(counting(4))
            self.interrupt(model, held, 1)
            held[0] = 0
            assert_same(model.tally(counting(4)), 2 * counting(4))
            self.assertEqual(held.tolist(), [0, 0], "the call went on writing")

    def test_ctrl_c_ends_a_call_that_is_slower_than_the_quick_ones_before(self):
        for inputs in (
            (1, np.int64(1)),
            (1000, np.int64(1)),
            (1, np.int64(1000)),
            (1, counting(1000)),
        ):
            model, held = load(), words()
            for _ in range(5):
                model.hold(words(is_let_go=True), 1, np.int64(1))
            self.interrupt(model, held, *inputs)
            model.constant()

    def test_ctrl_c_ends_a_quick_call_that_waits_its_turn(self):
        model, held = load(), words()
        model.constant()
        holder = threading.Thread(target=model.hold, args=(held, 1, None))
        holder.start()
        once_held(held, lambda: None).join()
        with self.assertRaises(KeyboardInterrupt):
            threading.Timer(0.1, press_ctrl_c).start()
            model.constant()
        held[1] = 1
        holder.join()

    def test_an_interrupted_program_ends(self):
        program = """if True:
            from test_waiting import *
            held = words()
            once_held(held, press_ctrl_c)
            load().hold(held, 1, None)
        """
        done = subprocess.run(
            [sys.executable, "-c", program], cwd=Path(__file__).parent, capture_output=True
        )
        self.assertEqual(done.returncode, -signal.SIGINT, done.stderr)
        self.assertTrue(done.stderr.endswith(b"KeyboardInterrupt\n"), done.stderr)

    def test_threads_share_a_model(self):
        for model in load(), load(in_place=True):

            def work(seed, model=model):
                x = aligned(counting(64) + seed)
                return all((np.from_dlpack(model.add(x, x)) == 2 * x).all() for _ in range(200))

            with ThreadPoolExecutor(4) as pool:
                self.assertEqual(list(pool.map(work, range(4))), [True] * 4)

    def test_a_forked_process_loads_a_model_of_its_own(self):
        parent, held = load(), words()
        self.interrupt(parent, held, 1)

        def work():
            model, x = load(), counting(1 << 20)
            assert model.device == parent.device
            assert_same(model.add(x, x), 2 * x)

        child = multiprocessing.get_context("fork").Process(target=work)
        with warnings.catch_warnings(action="ignore"):
            child.start()
        held[1] = 1
        child.join()
        self.assertEqual(child.exitcode, 0)


if __name__ == "__main__":
    unittest.main()
