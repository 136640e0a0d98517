"""Tests of the benchmark's guards, and of what a pack relies on."""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np

import bench
import halved
import pack
import packed
import toolchain
from runtimes import Call, Failure, Trunnion

ADD = Path(os.environ["ADD_FLAGS"])
PEER = toolchain.find("iree-run-module").parent


class Scripts(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def program(self, name, body):
        path = self.scratch / name
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    def test_the_peer_competes_with_its_fastest_flags_that_are_right(self):
        self.program("iree-run-module", 'case "$*" in *streams=false*) exit 1;; esac')
        self.program(
            "iree-benchmark-module",
            'case "$*" in *streams=false*) t=0.001;; *caching*) t=0.03;; *) t=0.2;; esac\n'
            """echo '{"benchmarks": [{"time_unit": "ms", "real_time": '$t'}]}'""",
        )
        ours = self.program("ours", """echo '{"mean_us": 12, "median_us": 11, "p99_us": 50}'""")
        row = bench.compare(Trunnion(ours), self.scratch, Call(ADD, "cuda"), 0.01, 3)
        tuned = "--cuda_async_allocations=false --device_allocator=caching"
        self.assertEqual(row, ["30.0", "12.0", "2.50x", "11.0", "50.0", tuned])

    def test_a_wrong_result_of_ours_gets_no_time_and_fails_the_run(self):
        ours = Trunnion(self.program("ours", "echo mismatch >&2; exit 1"))
        args = bench.arguments("bench", ["add"]).parse_args(["--device=local-sync"])
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            self.assertEqual(bench.run(args, ours, PEER, ADD.parent.parent), 1)
        self.assertRegex(out.getvalue(), r"add +local-sync( +-){5} +FAILED")
        self.assertIn("mismatch", err.getvalue())

    def test_the_real_peer_is_timed_only_if_it_is_right(self):
        call = Call(Path(shutil.copy(ADD, self.scratch)), "local-sync")
        check = call.flagfile.with_suffix(".check")
        shutil.copy(ADD.with_suffix(".check"), check)
        self.assertGreater(bench.finalists(PEER, call, 0.001)[0].mean_us(call, 0.001), 0)
        check.write_text("--expected_output=4xf32=0 0 0 0\n")
        with self.assertRaises(Failure):
            bench.finalists(PEER, call, 0.001)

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
