"""Tests of `trunnion.compile`."""

import contextlib
import os
import signal
import tempfile
import tomllib
import unittest
from pathlib import Path
from unittest import mock

import trunnion
from support import ROOT

SOURCE = Path(__file__).with_name("functions.mlir")


class Compiling(unittest.TestCase):
    def test_the_compilers_error_is_raised(self):
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "m.mlir").write_text("func.func @main() { return %absent }")
            with self.assertRaisesRegex(RuntimeError, r"(?s)m\.mlir:1:\d+: error"):
                trunnion.compile(Path(directory, "m.mlir"), "cpu")
        with self.assertRaisesRegex(RuntimeError, "no-such-flag"):
            trunnion.compile(SOURCE, flags=["--no-such-flag"])
        with self.assertRaises(FileNotFoundError):
            trunnion.compile("absent.onnx")

    def test_the_compilers_warning_is_issued(self):
        with tempfile.TemporaryDirectory() as directory:
            source = Path(directory, "m.mlir")
            source.write_text("func.func @f(%x: f64) -> f64 { return %x : f64 }")
            with self.assertWarnsRegex(UserWarning, "changed public function signatures"):
                trunnion.compile(source, "cpu", ["--iree-input-demote-f64-to-f32=true"])

    def test_an_interrupt_ends_the_compiler_and_leaves_no_temporary_file(self):
        with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as temporary:
            # Like pip's wrapper script, the mock compiler does its work in a child process. That
            # child sends SIGINT to this process.
            work = f"touch $TMPDIR/a.o; echo $$ >{directory}/pid; kill -INT {os.getpid()}"
            script = Path(directory, "iree-compile")
            script.write_text(f"#!/bin/sh\nsh -c '{work}; exec sleep 600'\nexit 1\n")
            script.chmod(0o755)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            with (
                mock.patch("trunnion._compile._compiler_directory", return_value=Path(directory)),
                mock.patch.dict(os.environ, TMPDIR=temporary),
                self.assertRaises(KeyboardInterrupt),
            ):
                trunnion.compile(SOURCE, "cpu")
            # A zombie process still has a directory in /proc, but its command line is empty.
            command_line = Path("/proc", Path(directory, "pid").read_text().strip(), "cmdline")
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                self.assertEqual(command_line.read_bytes(), b"")
            self.assertEqual(os.listdir(temporary), [])

    def test_a_missing_compiler_error_names_the_package_to_install(self):
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        (requirement,) = project["optional-dependencies"]["compile"]
        pinned = (ROOT / "scripts/requirements.txt").read_text().splitlines()
        self.assertIn(requirement, pinned)
        with (
            mock.patch("trunnion._compile._compiler_directory", return_value=None),
            mock.patch.dict(os.environ, PATH="/absent"),
            self.assertRaises(RuntimeError) as caught,
        ):
            trunnion.compile(SOURCE, "cpu")
        self.assertIn(f"pip install '{requirement}'", str(caught.exception))


if __name__ == "__main__":
    unittest.main()
