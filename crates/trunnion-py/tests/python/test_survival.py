"""Faults, interrupts, forks and memory on the CPU. `../python.rs` compiles `survival.mlir`."""

import os
import signal
import subprocess
import sys
import threading
import unittest
import warnings
from pathlib import Path

import numpy as np

import trunnion
from support import arange, assert_same

MODULE, INLINE_MODULE = os.environ["TRUNNION_TEST_SURVIVAL"].split(os.pathsep)
SETUPS = (MODULE, "local-sync"), (MODULE, "local-task"), (INLINE_MODULE, "local-task")
# The first index causes a page fault, and the second a non-canonical address.
BAD_INDICES = -(2**42), 2**50
FOREVER = np.array([2**62, 2**62])

# A process that a shell starts in the background inherits an ignored SIGINT, so restore it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def run(program):
    """Runs a program in a subprocess, where it may crash, with this file's names in scope."""
    prelude = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    prelude += "from test_survival import *; model = trunnion.load(MODULE, 'local-task')\nif True:"
    command = [sys.executable, "-c", prelude + program]
    return subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)


def press_ctrl_c_soon(times=1):
    for press in range(times):
        threading.Timer(0.1 + 0.2 * press, os.kill, (os.getpid(), signal.SIGINT)).start()


def warm_up(function, *inputs):
    """Makes trunnion predict that a function is quick, so its next call runs on this thread."""
    for _ in range(5):
        function(*inputs)


def check_works(model):
    assert_same(model.iterate(np.array([2, 3])), np.array([5, 26]))
    x = arange(1 << 18)
    assert_same(model.add(x, x), 2 * x)


def reports_read_fault(model):
    try:
        model.lookup(arange(9), np.array([1, BAD_INDICES[0]]))
    except RuntimeError as error:
        return "lookup_dispatch_0" in str(error)
    return False


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) // 256


class Faults(unittest.TestCase):
    def test_a_faulting_read_names_its_dispatch_and_the_model_stays_usable(self):
        for setup in SETUPS:
            model, ids = trunnion.load(*setup), np.arange(1 << 18) % 9
            for bad in BAD_INDICES:
                # First one workgroup faults, at either end. Then all fault, on every thread.
                for where in 0, -1, slice(None):
                    wrong = ids.copy()
                    wrong[where] = bad
                    with self.assertRaisesRegex(RuntimeError, '"lookup_dispatch_0.* read memory'):
                        model.lookup(arange(9), wrong)
                    assert_same(model.lookup(arange(9), ids), ids.astype(np.float32))

    def test_a_faulting_division_is_an_exception(self):
        for setup in SETUPS:
            divide = trunnion.load(*setup).divide
            for a, b in (7, 0), (-(2**31), -1):
                with self.assertRaisesRegex(RuntimeError, '"divide_dispatch_0.* by zero'):
                    divide(np.int32([a]), np.int32([b]))
                assert_same(divide(np.int32([7]), np.int32([2])), np.int32([3]))

    def test_a_fault_during_a_change_of_state_is_reported_by_later_calls(self):
        model = trunnion.load(MODULE, "local-task")
        with self.assertRaisesRegex(RuntimeError, "by zero"):
            model.divide_total(np.array([1, 0]))
        with self.assertRaisesRegex(RuntimeError, "load the model again.*by zero"):
            model.tally(np.array([1, 1]))

    def test_a_fault_fails_only_its_own_call(self):
        model, outcomes = trunnion.load(MODULE, "local-task"), []
        other = trunnion.load(MODULE, "local-task")
        thread = threading.Thread(
            target=lambda: outcomes.extend(map(reports_read_fault, [other] * 50))
        )
        thread.start()
        while thread.is_alive():
            check_works(model)
        self.assertEqual(outcomes, [True] * 50)

    def test_a_faulting_write_ends_the_process_with_the_message(self):
        for bad in BAD_INDICES:
            done = run(f"""
                model.scatter(arange(9), np.array([[{bad}]]), arange(1))
            """)
            self.assertEqual(done.returncode, 1, done.stderr)
            self.assertRegex(done.stderr, '^error: dispatch "scatter_dispatch_0.* wrote to memory')

    def test_faulthandler_sees_only_the_faults_that_are_not_a_kernels(self):
        for before, after in ("faulthandler.enable()", ""), ("", "faulthandler.enable()"):
            done = run(f"""
                import ctypes, faulthandler
                faulthandler.enable(); check_works(model); faulthandler.disable()
                {before}
                check_works(trunnion.load(MODULE, "local-task"))
                {after}
                print(reports_read_fault(model), reports_read_fault(model), flush=True)
                ctypes.string_at(8)
            """)
            self.assertEqual((done.returncode, done.stdout), (-signal.SIGSEGV, "True True\n"))
            self.assertEqual(done.stderr.count("Fatal Python error"), 1, done.stderr)
            self.assertIn("string_at", done.stderr)

    def test_pythons_own_handlers_keep_working(self):
        done = run("""
                for number in signal.SIGFPE, signal.SIGURG:
                    signal.signal(number, lambda number, _: print(number))
                    model = trunnion.load(MODULE, "local-sync")
                    assert reports_read_fault(model)
                    signal.raise_signal(number)
                press_ctrl_c_soon()
                model.iterate(FOREVER)
        """)
        self.assertEqual(done.returncode, -signal.SIGINT, done.stderr)
        self.assertEqual(done.stdout.split()[:2], [f"{signal.SIGFPE:d}", f"{signal.SIGURG:d}"])


class Interrupts(unittest.TestCase):
    def interrupt(self, function, *inputs, times=1):
        with self.assertRaises(KeyboardInterrupt):
            press_ctrl_c_soon(times)
            function(*inputs)

    def test_ctrl_c_ends_a_kernel_that_would_never_end(self):
        for setup in SETUPS:
            model = trunnion.load(*setup)
            self.interrupt(model.iterate, FOREVER)
            warm_up(model.iterate, np.array([1, 1]))
            self.interrupt(model.iterate, FOREVER)
            check_works(model)

    def test_ctrl_c_ends_a_loop_in_bytecode(self):
        model = trunnion.load(MODULE, "local-sync")
        warm_up(model.iterate_on_host, 1.0)
        self.interrupt(model.iterate_on_host, 2e9)
        self.assertEqual(model.iterate_on_host(2.0), 677)

    def test_ctrl_c_ends_a_long_copy_before_it_writes(self):
        tensor = trunnion.Device("local-sync").empty([1 << 29], "u1")
        first = np.from_dlpack(tensor)[:1]
        before = first.copy()
        self.interrupt(tensor.write, np.broadcast_to(~before, tensor.shape))
        self.assertEqual(first, before)

    def test_a_handler_that_raises_nothing_leaves_the_call_running(self):
        model, seen = trunnion.load(MODULE, "local-sync"), []

        def handler(*_):
            seen.append(len(seen))
            if len(seen) == 3:
                raise TimeoutError
            signal.setitimer(signal.ITIMER_REAL, 0.05)

        warm_up(model.iterate, np.array([1, 1]))
        self.addCleanup(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, handler))
        with self.assertRaises(TimeoutError):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            model.iterate(FOREVER)
        self.assertEqual(seen, [0, 1, 2])

    def test_ctrl_c_ends_waits_behind_another_thread_and_the_process_exits(self):
        for device in "local-sync", "local-task":
            done = run(f"""
                import time
                busy, other = (trunnion.load(MODULE, "{device}") for _ in range(2))
                one = np.array([1, 1])
                warm_up(busy.iterate, one), warm_up(other.iterate, one)
                threading.Thread(target=busy.iterate, args=[FOREVER], daemon=True).start()
                while time.process_time() < time.thread_time() + 0.2:
                    time.sleep(0.01)
                trim = lambda _: other.device.trim()
                for function in busy.iterate, other.iterate, other.tally, trim:
                    try:
                        press_ctrl_c_soon()
                        while True:
                            function(one)
                    except KeyboardInterrupt:
                        print("interrupted")
            """)
            self.assertEqual((done.returncode, done.stdout), (0, 4 * "interrupted\n"), done.stderr)

    def test_a_model_with_partly_updated_state_rejects_later_calls(self):
        model = trunnion.load(MODULE, "local-task")
        self.interrupt(model.tally, FOREVER, times=2)
        with self.assertRaisesRegex(RuntimeError, "state.*load the model again"):
            model.tally(np.array([1, 1]))
        check_works(trunnion.load(MODULE, "local-task"))

    def test_an_interrupt_lets_a_short_change_of_state_finish(self):
        model = trunnion.load(MODULE, "local-task")
        rounds = np.array([10_000_000, 0])
        step = model.tally(rounds).numpy()
        with self.assertRaises(KeyboardInterrupt):
            press_ctrl_c_soon()
            while True:
                model.tally(rounds)
        total = model.tally(rounds).numpy()
        np.testing.assert_array_equal(total, step * total[1])


class Forks(unittest.TestCase):
    def in_child(self, body):
        with warnings.catch_warnings(action="ignore"):
            child = os.fork()
        if child == 0:
            signal.alarm(120)
            try:
                body()
                os._exit(0)
            finally:
                sys.excepthook(*sys.exc_info())
                os._exit(1)
        self.assertEqual(os.waitpid(child, 0)[1], 0)

    def test_children_and_grandchildren_use_inherited_models_and_new_ones(self):
        for setup in SETUPS:
            model = trunnion.load(*setup)
            tensor = model.device.tensor(arange(4))

            def use(model=model, tensor=tensor, setup=setup):
                check_works(model)
                assert reports_read_fault(model)
                assert_same(trunnion.load(*setup).add(tensor, tensor), 2 * arange(4))
                assert (len(os.listdir("/proc/self/task")) > 4) or setup[1] == "local-sync"

            def child(use=use, model=model):
                self.in_child(use)
                use()
                warm_up(model.iterate, np.array([1, 1]))
                with self.assertRaises(KeyboardInterrupt):
                    press_ctrl_c_soon()
                    model.iterate(FOREVER)
                self.in_child(use)

            check_works(model)
            self.in_child(child)
            check_works(model)

    def test_a_fork_during_other_threads_calls(self):
        for device in "local-sync", "local-task":
            model, stop = trunnion.load(MODULE, device), threading.Event()
            rounds = np.array([1000, 0])
            step = model.tally(rounds).numpy()

            def use(model=model, rounds=rounds, step=step):
                check_works(model)
                total = model.tally(rounds).numpy()
                np.testing.assert_array_equal(total, step * total[1])

            def keep_calling(use=use, stop=stop):
                while not stop.is_set():
                    use()

            threads = [threading.Thread(target=keep_calling, daemon=True) for _ in range(2)]
            for thread in threads:
                thread.start()
            for _ in range(10):
                self.in_child(use)
            stop.set()
            for thread in threads:
                thread.join()

    def test_a_fork_during_a_call_that_never_ends(self):
        for device in "local-sync", "local-task":
            done = run(f"""
                import support, time
                model = trunnion.load(MODULE, "{device}")
                threading.Thread(target=model.iterate, args=[FOREVER], daemon=True).start()
                while time.process_time() < time.thread_time() + 0.2:
                    time.sleep(0.01)
                if support.fork() == 0:
                    check_works(model)
                else:
                    sys.exit(os.wait()[1] != 0)
            """)
            self.assertEqual(done.returncode, 0, done.stderr)


class Memory(unittest.TestCase):
    def test_memory_stays_bounded_as_shapes_grow_and_is_freed_with_the_model(self):
        model, x = trunnion.load(MODULE, "local-task"), np.ones(10_000_000, np.float32)
        model.device.trim()
        before = resident_mib()
        for n in range(100_000, len(x), 400_000):
            result = model.add(x[:n], x[:n])
        # Two copies of the input and two results take 160 MB. Small buffers take the rest.
        self.assertLess(resident_mib() - before, 250)
        del model, result
        self.assertLess(resident_mib() - before, 20)


if __name__ == "__main__":
    unittest.main()
