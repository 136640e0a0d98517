"""Tests of the benchmark's guards, and of what a pack relies on."""

import contextlib
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import numpy as np

import bench
import halved
import pack
import packed
import toolchain
from benchmark import calls, chart, report, starts, sweep
from benchmark.figures import OURS, PEER_MAPPED, Calls, Figures, Starts
from benchmark.places import Place
from benchmark.rivals import Rival
from runtimes import Bare, Call, Failure, Trunnion

ADD = Path(os.environ["ADD_FLAGS"])
PEER = toolchain.find("iree-run-module").parent
TIME = """echo '{"mean_us": 12, "median_us": 11, "p99_us": 50}'"""


def row(workload="add", place="CUDA", **fields):
    return Calls(workload, place, "some hardware", 0, **fields)


class Scripts(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def program(self, name, body):
        path = self.scratch / name
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    def peer(self, times, checks=""):
        """`times` and `checks` are arms of a `case` on its flags."""
        self.program("iree-run-module", f'case "$*" in {checks} esac')
        self.program(
            "iree-benchmark-module",
            f'case "$*" in {times} esac\n'
            """echo '{"benchmarks": [{"time_unit": "us", "real_time": '$t'}]}'""",
        )

    def bench(self, ours, *flags):
        """Runs add, and gives the exit status and what was printed."""
        args = bench.arguments("bench", ["add"]).parse_args(["--device=local-sync", *flags])
        with contextlib.redirect_stdout(io.StringIO()) as out:
            ours = Trunnion(self.program("ours", ours))
            return bench.run(args, ours, None, self.scratch, ADD.parent.parent), out.getvalue()

    def test_the_peer_competes_with_its_fastest_flags_that_are_right(self):
        self.peer(
            "*streams=false*) t=1;; *caching*) t=30;; *) t=200;;", "*streams=false*) exit 1;;"
        )
        found, ours = row(goal=3), Trunnion(self.program("ours", TIME))
        calls.compare(found, Call(ADD, "cuda"), ours, self.scratch, None, 0.01, 3)
        self.assertEqual((found.ours, found.peer, found.holds), ([12] * 3, [30] * 3, False))
        tuned = ["--cuda_async_allocations=false", "--device_allocator=caching"]
        self.assertEqual(found.peer_flags, tuned)

    def test_the_sweep_reaches_one_worker_past_counts_that_are_slower(self):
        self.peer("*count=1\\ *spin*) t=30;; *count=16*) t=100;; *) t=300;;")
        with mock.patch.object(sweep, "cores", return_value=16):
            best = sweep.finalists(self.scratch, Call(ADD, "local-task"), 0.01)[0]
        self.assertIn("--task_topology_group_count=1", best.flags)

    def test_a_wrong_result_of_ours_gets_no_time_and_fails_the_run(self):
        self.peer("*) t=30;;")
        last = "the first call matched --expected_output, but the last did not"
        for words, ending in [("mismatch", "exit 1"), (last, TIME)]:
            status, printed = self.bench(f"echo {words} >&2; {ending}")
            self.assertEqual(status, 1)
            self.assertRegex(printed, f"add +CPU, inline +FAILED: .*{words}")

    def test_inputs_are_new_in_each_run_unless_the_seed_is_given(self):
        self.peer("*) t=30;;")
        log = self.scratch / "inputs"
        ours = f"cksum <$(dirname ${{2#*=}})/add.in0.npy >>{log}; {TIME}"
        seed = re.search(r"--seed=\d+", self.bench(ours, "--rounds=1")[1])[0]
        self.bench(ours, "--rounds=1")
        self.bench(ours, "--rounds=1", seed)
        first, second, repeated = log.read_text().splitlines()
        self.assertNotEqual(first, second)
        self.assertEqual(first, repeated)

    def test_only_a_goal_of_one_is_met_within_three_percent(self):
        for goal, peer, holds in [(1, 98, True), (1, 96, False), (2, 200, True), (2, 199, False)]:
            self.assertEqual(row(goal=goal, ours=[1, 100, 900], peer=[peer]).holds, holds)

    def test_a_goal_is_also_met_within_a_tenth_of_the_best_bare_route(self):
        self.peer("*) t=6;;")
        ours = Trunnion(self.program("ours", TIME))
        for best, cells in [(11, "11.0 | 2x, holds by the floor"), (10.9, "10.9 | 2x, misses")]:
            found = row(place="CPU, inline", goal=2)
            bare = Bare(self.program("bare", f"""echo '{{"slow": 99, "fast": {best}}}'"""))
            calls.compare(found, Call(ADD, "local-sync"), ours, self.scratch, None, 0.01, 3, bare)
            self.assertEqual(found.bare, {"slow": [99] * 3, "fast": [best] * 3})
            table = report.tables(Figures([found])).replace(report.TIMES, "x")
            self.assertIn(f"| add | 6.00 | 12.0 | 0.50x | {cells} |", table)

    def test_memory_must_be_within_both_of_its_bounds(self):
        for peer, mapped, holds in [(143, 100, True), (142, 100, False), (200, 99, False)]:
            peaks = {OURS: [100], "peer": [peer], PEER_MAPPED: [mapped]}
            self.assertEqual(Starts("minilm", "CUDA", "", 0, peak_mib=peaks).is_small, holds)

    def test_a_row_is_in_doubt_only_if_its_rounds_disagree(self):
        for peer, doubt in [([25, 30], False), ([19, 30], True), ([10, 19], False)]:
            self.assertEqual(row(goal=2, ours=[10, 10], peer=peer).is_in_doubt, doubt)

    def test_saved_figures_merge_into_the_tables_and_the_chart(self):
        old, new = self.scratch / "old.json", self.scratch / "new.json"
        inline = row(place="CPU, inline", goal=1.2, ours=[4], peer=[2])
        Figures([inline, row(goal=3, ours=[10], peer=[20]), row("fan", error="wrong")]).save(old)
        Figures([row(goal=3, ours=[10], peer=[40])]).save(new)
        merged = Figures.merged([old, new])
        tables = report.tables(merged).replace(report.TIMES, "x").splitlines()
        self.assertEqual(
            [line for line in tables if line.startswith(("| add", "| fan"))],
            [
                "| add | 40.0 | 10.0 | 4.00x | 3x, holds |",
                "| add | 2.00 | 4.00 | 0.50x | 1.2x, misses |",
            ],
        )
        bars = ElementTree.fromstring(chart.draw(merged)).findall("{*}rect")
        self.assertEqual([bar.get("fill") for bar in bars], [chart.FASTER, chart.SLOWER])
        self.assertAlmostEqual(float(bars[0].get("width")), 2 * float(bars[1].get("width")), 0)

    def test_peak_memory_is_the_programs_own(self):
        _ballast = b"x" * (100 << 20)
        self.program("iree-run-module", f"{sys.executable} -S -c 'b\"x\" * (60 << 20)'")
        found, ours = Starts("add", "CUDA", "", 0), Trunnion(self.program("ours", "true"))
        starts.compare(found, Call(ADD, "cuda"), None, ours, self.scratch, 1)
        self.assertLess(found.memory(OURS), 30)
        self.assertGreater(found.memory(PEER_MAPPED), 60)
        self.assertTrue(found.is_small)

    def test_a_place_confines_what_is_started_in_it(self):
        before = os.sched_getaffinity(0)
        code = "import os; print(len(os.sched_getaffinity(0)))"
        with Place("local-task", 1).entered():
            self.assertEqual(subprocess.check_output([sys.executable, "-S", "-c", code]), b"1\n")
        self.assertEqual(os.sched_getaffinity(0), before)

    def test_a_rival_must_be_right_too(self):
        rival = Rival("1.0", list, lambda: np.array([1, np.nan]))
        with self.assertRaises(Failure):
            rival.check(([], np.array([1, 2])), 1e-4)

    def test_the_real_peer_is_timed_only_if_it_is_right(self):
        call = Call(Path(shutil.copy(ADD, self.scratch)), "local-sync")
        check = call.flagfile.with_suffix(".check")
        shutil.copy(ADD.with_suffix(".check"), check)
        self.assertGreater(sweep.finalists(PEER, call, 0.001)[0].mean_us(call, 0.001), 0)
        check.write_text("--expected_output=4xf32=0 0 0 0\n")
        with self.assertRaises(Failure):
            sweep.finalists(PEER, call, 0.001)

    def test_squeezing_loses_nothing(self):
        rng = np.random.default_rng(0)
        weights = rng.standard_normal(100_000).astype("f2").astype("f4").tobytes()
        original = rng.bytes(4096) + weights + b"\xff" * 8
        file, squeezed, widened = (self.scratch / name for name in ["a", "a.npz", "b"])
        file.write_bytes(original)
        halved.squeeze(file, squeezed)
        halved.widen(squeezed, widened)
        self.assertEqual(widened.read_bytes(), original)
        self.assertLess(squeezed.stat().st_size, len(original) / 2)

    def test_hollowing_loses_nothing(self):
        rng = np.random.default_rng(0)
        a, b, only_here = (rng.bytes(50_000) for _ in range(3))
        module, weights, hollowed, refilled = (self.scratch / n for n in ["m", "w", "m.npz", "r"])
        module.write_bytes(b"code" + a + only_here + b + b"end")
        weights.write_bytes(b"header" + b + a)
        halved.hollow(module, weights, [a, only_here, b], hollowed)
        halved.refill(hollowed, self.scratch, refilled)
        self.assertEqual(refilled.read_bytes(), module.read_bytes())
        self.assertLess(hollowed.stat().st_size, 55_000)

    def test_packing_replaces_only_a_pack(self):
        (self.scratch / "notes").touch()
        with self.assertRaisesRegex(SystemExit, "neither empty nor a pack"):
            pack.clear(self.scratch)
        self.assertTrue((self.scratch / "notes").exists())

    def test_a_pack_imports_only_numpy(self):
        code = (
            "import sys, numpy.random; before = set(sys.modules); import packed;"
            "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
        )
        names = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
        own = {path.stem for path in pack.SCRIPTS.iterdir()}
        self.assertEqual(names - own - sys.stdlib_module_names, {"numpy"})

    def test_any_word_from_the_sanitizer_but_the_all_clear_is_a_report(self):
        for line, is_report in [
            ("========= COMPUTE-SANITIZER", False),
            ("========= ERROR SUMMARY: 0 errors", False),
            ("========= RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)", False),
            ("test cuda::copies ... ok", False),
            ("========= ERROR SUMMARY: 10 errors", True),
            ("========= Error: Device not supported", True),
            ("test cuda::copies ... ========= Invalid __global__ write of size 4 bytes", True),
        ]:
            self.assertEqual(packed.is_report(line + "\n"), is_report, line)


if __name__ == "__main__":
    unittest.main()
