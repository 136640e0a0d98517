"""Writes a pack: a directory that runs a suite on a machine with no compiler."""

import shutil
from pathlib import Path

_LAUNCHER = """\
#!/usr/bin/env python3
import sys
from pathlib import Path

from suites.{runner} import run_packed

sys.exit(run_packed(Path(__file__).parent))
"""


def write_launcher(directory: Path, runner: str) -> None:
    """Writes `directory/run`, which calls `run_packed` of the module `runner`."""
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(__file__).parent, directory / "suites", ignore=ignore, dirs_exist_ok=True)
    (directory / "run").write_text(_LAUNCHER.format(runner=runner))
    (directory / "run").chmod(0o755)
    print(f"run the pack with: {directory / 'run'} TRUNNION")
