"""`trunnion.compile`."""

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
    def test_the_compilers_complaint_is_raised(self):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "m.mlir").write_text("func.func @main() { return %absent }")
            with self.assertRaisesRegex(RuntimeError, r"(?s)m\.mlir:1:\d+: error"):
                trunnion.compile(Path(folder, "m.mlir"), "cpu")
        with self.assertRaisesRegex(RuntimeError, "no-such-flag"):
            trunnion.compile(SOURCE, flags=["--no-such-flag"])
        with self.assertRaises(FileNotFoundError):
            trunnion.compile("absent.onnx")

    def test_the_compilers_warning_is_issued(self):
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "m.mlir")
            source.write_text("func.func @f(%x: f64) -> f64 { return %x : f64 }")
            with self.assertWarnsRegex(UserWarning, "changed public function signatures"):
                trunnion.compile(source, "cpu", ["--iree-input-demote-f64-to-f32=true"])

    def test_an_interrupt_ends_the_compiler_and_leaves_no_temporary_file(self):
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as temporary:
            # Like pip's script, it leaves the work to a child, which interrupts this process.
            work = f"touch $TMPDIR/a.o; echo $$ >{folder}/pid; kill -INT {os.getpid()}"
            script = Path(folder, "iree-compile")
            script.write_text(f"#!/bin/sh\nsh -c '{work}; exec sleep 600'\nexit 1\n")
            script.chmod(0o755)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            with (
                mock.patch("trunnion._compile._compiler_folder", return_value=Path(folder)),
                mock.patch.dict(os.environ, TMPDIR=temporary),
                self.assertRaises(KeyboardInterrupt),
            ):
                trunnion.compile(SOURCE, "cpu")
            # A process that has ended, but that nobody has waited for, has no command line.
            command_line = Path("/proc", Path(folder, "pid").read_text().strip(), "cmdline")
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                self.assertEqual(command_line.read_bytes(), b"")
            self.assertEqual(os.listdir(temporary), [])

    def test_without_the_compiler_it_names_what_the_extra_installs(self):
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        (requirement,) = project["optional-dependencies"]["compile"]
        pinned = (ROOT / "scripts/requirements.txt").read_text().splitlines()
        self.assertIn(requirement, pinned)
        with (
            mock.patch("trunnion._compile._compiler_folder", return_value=None),
            mock.patch.dict(os.environ, PATH="/absent"),
            self.assertRaises(RuntimeError) as caught,
        ):
            trunnion.compile(SOURCE, "cpu")
        self.assertIn(f"pip install '{requirement}'", str(caught.exception))


if __name__ == "__main__":
    unittest.main()
