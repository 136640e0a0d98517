"""The compiler, its targets and the programs installed with it."""

import subprocess
import sys
import sysconfig
from pathlib import Path

_ROWS = Path(__file__).with_name("targets.txt").read_text().splitlines()
TARGETS = {name: flags for name, *flags in map(str.split, _ROWS) if not name.startswith("#")}


def find(name: str) -> Path:
    """The path of a program installed for this Python. Prefers a native binary to its wrapper."""
    iree = Path(sysconfig.get_path("platlib"), "iree")
    for directory in (
        iree / "_runtime_libs",
        iree / "compiler/_mlir_libs",
        Path(sys.executable).parent,
    ):
        if (directory / name).is_file():
            return directory / name
    sys.exit(f"{name} is not installed for {sys.executable}: see scripts/requirements.txt")


def run(name: str, *args: str | Path, cwd: Path | None = None) -> str:
    """Runs an installed program and returns its standard output."""
    command = [find(name), *args]
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, cwd=cwd).stdout
