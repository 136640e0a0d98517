"""Tests of the benchmark's checks and reports, and of the scripts that a pack relies on."""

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

import f16_weights
import pack
import toolchain
from calls import chart, cli, report, startup, sweep, warm_calls
from calls.configs import DeviceConfig
from calls.engines import Call, EngineError, Engines
from calls.figures import BASELINE, IREE_MMAP, TRUNNION, CallsRow, Figures, StartupRow
from calls.other_engines import OtherEngine
from suites import sanitizer

ADD = Path(os.environ["ADD_FLAGS"])
IREE_DIR = toolchain.find("iree-run-module").parent
TIME = """echo '{"mean_us": 12, "median_us": 11, "p99_us": 50}'"""


def row(workload="add", config="CUDA", **fields):
    return CallsRow(workload, config, "some hardware", 0, **fields)


class Scripts(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def program(self, name, body):
        path = self.scratch / name
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    def mock_iree(self, times, checks=""):
        """Mocks IREE's tools. `times` and `checks` are arms of a shell `case` on their flags."""
        self.program("iree-run-module", f'case "$*" in {checks} esac')
        self.program(
            "iree-benchmark-module",
            f'case "$*" in {times} esac\n'
            """echo '{"benchmarks": [{"time_unit": "us", "real_time": '$t'}]}'""",
        )

    def engines(self, trunnion, **others):
        """`trunnion` is the shell script of a mock binary."""
        return Engines(self.program("trunnion", trunnion), self.scratch, **others)

    def bench(self, trunnion, *flags):
        """Runs add with a mock trunnion, and returns the exit status and the output."""
        args = cli.arguments("bench", ["add"]).parse_args(["--device=local-sync", *flags])
        engines = self.engines(trunnion, baseline=args.baseline)
        with contextlib.redirect_stdout(io.StringIO()) as out:
            return cli.run(args, engines, ADD.parent.parent), out.getvalue()

    def test_iree_is_timed_with_its_fastest_flags_that_are_correct(self):
        self.mock_iree(
            "*streams=false*) t=1;; *caching*) t=30;; *) t=200;;", "*streams=false*) exit 1;;"
        )
        found = row()
        warm_calls.measure(found, Call(ADD, "cuda"), self.engines(TIME), None, 0.01, 3)
        self.assertEqual((found.trunnion, found.iree), ([12] * 3, [30] * 3))
        tuned = ["--cuda_async_allocations=false", "--device_allocator=caching"]
        self.assertEqual(found.iree_flags, tuned)

    def test_the_sweep_reaches_one_worker_past_counts_that_are_slower(self):
        self.mock_iree("*count=1\\ *spin*) t=30;; *count=16*) t=100;; *) t=300;;")
        with mock.patch.object(sweep, "cores", return_value=16):
            best = sweep.finalists(self.scratch, Call(ADD, "local-task"), 0.01)[0]
        self.assertIn("--task_topology_group_count=1", best.flags)

    def test_a_wrong_result_from_trunnion_gets_no_time_and_fails_the_run(self):
        self.mock_iree("*) t=30;;")
        last = "the first call matched --expected_output, but the last did not"
        for words, ending in [("mismatch", "exit 1"), (last, TIME)]:
            status, printed = self.bench(f"echo {words} >&2; {ending}")
            self.assertEqual(status, 1)
            self.assertRegex(printed, f"add +CPU, inline +FAILED: .*{words}")

    def test_inputs_are_new_in_each_run_unless_the_seed_is_given(self):
        self.mock_iree("*) t=30;;")
        log = self.scratch / "inputs"
        trunnion = f"cksum <$(dirname ${{2#*=}})/add.in0.npy >>{log}; {TIME}"
        seed = re.search(r"--seed=\d+", self.bench(trunnion, "--rounds=1")[1])[0]
        self.bench(trunnion, "--rounds=1")
        self.bench(trunnion, "--rounds=1", seed)
        first, second, repeated = log.read_text().splitlines()
        self.assertNotEqual(first, second)
        self.assertEqual(first, repeated)

    def test_a_baseline_is_interleaved_with_trunnion_and_reported(self):
        self.mock_iree("*) t=30;;")
        log = self.scratch / "order"
        saved = self.scratch / "figures.json"
        old = self.program("old", f"echo old >>{log}; {TIME.replace('12', '10')}")
        flags = [f"--baseline={old}", f"--save={saved}"]
        status, printed = self.bench(f"echo new >>{log}; {TIME}", *flags)
        self.assertEqual(status, 0, "a slowdown is a figure, not a failure")
        self.assertEqual(log.read_text().split(), ["new", "old", "old", "new", "new", "old"])
        self.assertIn("baseline: 10.0: trunnion's time is +20.0%", printed)
        self.assertIn("| 10.0 | +20.0% |", report.tables(Figures.merged([saved])))

    def test_a_wrong_result_from_the_baseline_names_that_binary(self):
        self.mock_iree("*) t=30;;")
        old = self.program("old", "exit 1")
        status, printed = self.bench(TIME, f"--baseline={old}")
        self.assertEqual(status, 1)
        self.assertIn(f"FAILED: {old.resolve()} ended with status 1", printed)

    def test_a_figure_is_the_median_of_the_rounds(self):
        self.assertEqual(row(trunnion=[1, 100, 900], iree=[200]).speedup, 2)

    def test_the_fastest_bare_replay_is_reported(self):
        self.mock_iree("*) t=6;;")
        replay = self.program("replay", """echo '{"slow": 99, "fast": 11}'""")
        engines = self.engines(TIME, bare_replay=replay)
        found = row(config="CPU, inline")
        warm_calls.measure(found, Call(ADD, "local-sync"), engines, None, 0.01, 3)
        self.assertEqual(found.bare_replay, {"slow": [99] * 3, "fast": [11] * 3})
        self.assertIn("trunnion takes 1.09x the fastest", report.lines(found))
        table = report.tables(Figures([found])).replace(report.TIMES, "x")
        self.assertIn("| add | 6.00 | 12.0 | 0.50x | 11.0 |", table)

    def test_saved_figures_merge_into_the_tables_and_the_chart(self):
        old, new = self.scratch / "old.json", self.scratch / "new.json"
        inline = row(config="CPU, inline", trunnion=[4], iree=[2])
        Figures([inline, row(trunnion=[10], iree=[20]), row("fan", error="wrong")]).save(old)
        Figures([row(trunnion=[10], iree=[40])]).save(new)
        merged = Figures.merged([old, new])
        tables = report.tables(merged).replace(report.TIMES, "x").splitlines()
        self.assertEqual(
            [line for line in tables if line.startswith(("| add", "| fan"))],
            ["| add | 40.0 | 10.0 | 4.00x |", "| add | 2.00 | 4.00 | 0.50x |"],
        )
        bars = ElementTree.fromstring(chart.draw(merged)).findall("{*}rect")
        self.assertEqual([bar.get("fill") for bar in bars], [chart.FASTER, chart.SLOWER])
        self.assertAlmostEqual(float(bars[0].get("width")), 2 * float(bars[1].get("width")), 0)

    def test_peak_memory_is_the_programs_own(self):
        _ballast = b"x" * (100 << 20)
        self.program("iree-run-module", f"{sys.executable} -S -c 'b\"x\" * (60 << 20)'")
        found = StartupRow("add", "CUDA", "", 0)
        startup.measure(found, Call(ADD, "cuda"), None, self.engines("true"), 1)
        self.assertLess(found.memory(TRUNNION), 30)
        self.assertGreater(found.memory(IREE_MMAP), 60)
        self.assertRegex(report.lines(found), r"whole run: trunnion \d+ ms, \d+ MiB; IREE ")

    def test_loading_weights_is_timed_for_the_baseline_too(self):
        self.program("iree-run-module", "true")
        engines = self.engines("true", baseline=self.program("old", "true"))
        found = StartupRow("decode", "CUDA", "", 0)
        startup.measure(found, Call(ADD, "cuda"), Call(ADD, "cuda"), engines, 2)
        self.assertEqual(len(found.without_weights_ms[BASELINE]), 2)
        self.assertRegex(report.lines(found), "loading weights: trunnion .*; baseline .*; IREE ")
        self.assertIn("| IREE | trunnion | baseline |", report.tables(Figures([], [found])))

    def test_a_core_count_restricts_child_processes(self):
        before = os.sched_getaffinity(0)
        code = "import os; print(len(os.sched_getaffinity(0)))"
        with DeviceConfig("local-task", 1).cpu_affinity():
            self.assertEqual(subprocess.check_output([sys.executable, "-S", "-c", code]), b"1\n")
        self.assertEqual(os.sched_getaffinity(0), before)

    def test_another_engine_must_be_correct_too(self):
        engine = OtherEngine("1.0", list, lambda: np.array([1, np.nan]))
        with self.assertRaises(EngineError):
            engine.check(([], np.array([1, 2])), 1e-4)

    def test_irees_real_runtime_is_call_devicesly_if_it_is_correct(self):
        call = Call(Path(shutil.copy(ADD, self.scratch)), "local-sync")
        check = call.flagfile.with_suffix(".check")
        shutil.copy(ADD.with_suffix(".check"), check)
        self.assertGreater(sweep.finalists(IREE_DIR, call, 0.001)[0].mean_us(call, 0.001), 0)
        check.write_text("--expected_output=4xf32=0 0 0 0\n")
        with self.assertRaises(EngineError):
            sweep.finalists(IREE_DIR, call, 0.001)

    def test_compressing_weights_is_lossless(self):
        rng = np.random.default_rng(0)
        weights = rng.standard_normal(100_000).astype("f2").astype("f4").tobytes()
        original = rng.bytes(4096) + weights + b"\xff" * 8
        file, compressed, decompressed = (self.scratch / name for name in ["a", "a.npz", "b"])
        file.write_bytes(original)
        f16_weights.compress(file, compressed)
        f16_weights.decompress(compressed, decompressed)
        self.assertEqual(decompressed.read_bytes(), original)
        self.assertLess(compressed.stat().st_size, len(original) / 2)

    def test_stripping_weights_from_a_module_is_lossless(self):
        rng = np.random.default_rng(0)
        a, b, only_here = (rng.bytes(50_000) for _ in range(3))
        module, weights, stripped, restored = (self.scratch / n for n in ["m", "w", "m.npz", "r"])
        module.write_bytes(b"code" + a + only_here + b + b"end")
        weights.write_bytes(b"header" + b + a)
        f16_weights.strip_weights(module, weights, [a, only_here, b], stripped)
        f16_weights.restore_weights(stripped, self.scratch, restored)
        self.assertEqual(restored.read_bytes(), module.read_bytes())
        self.assertLess(stripped.stat().st_size, 55_000)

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
        scripts = self.scratch / "scripts"
        pack.copy_scripts(scripts)
        # -E ignores PYTHONPATH, so the imports must resolve inside the pack.
        command = [sys.executable, "-E", "-c", code]
        names = set(subprocess.check_output(command, cwd=scripts, text=True).split())
        own = {path.stem for path in scripts.iterdir()}
        self.assertEqual(names - own - sys.stdlib_module_names, {"numpy"})

    def test_any_sanitizer_line_but_a_clean_summary_is_a_report(self):
        for line, is_report in [
            ("========= COMPUTE-SANITIZER", False),
            ("========= ERROR SUMMARY: 0 errors", False),
            ("========= RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)", False),
            ("test cuda::copies ... ok", False),
            ("========= ERROR SUMMARY: 10 errors", True),
            ("========= Error: Device not supported", True),
            ("test cuda::copies ... ========= Invalid __global__ write of size 4 bytes", True),
        ]:
            self.assertEqual(sanitizer.is_report(line + "\n"), is_report, line)


if __name__ == "__main__":
    unittest.main()
