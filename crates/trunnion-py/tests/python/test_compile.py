"""`trunnion.compile`."""

import os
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

    def test_without_the_compiler_it_names_what_the_extra_installs(self):
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        (requirement,) = project["optional-dependencies"]["compile"]
        pinned = (ROOT / "scripts/requirements.txt").read_text().splitlines()
        self.assertIn(requirement.replace("[onnx]", ""), pinned)
        with (
            mock.patch("trunnion._compile._compiler_folder", return_value=None),
            mock.patch.dict(os.environ, PATH="/absent"),
            self.assertRaises(RuntimeError) as caught,
        ):
            trunnion.compile(SOURCE, "cpu")
        self.assertIn(f"pip install '{requirement}'", str(caught.exception))


if __name__ == "__main__":
    unittest.main()
