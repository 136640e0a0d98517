"""The compiler, its targets and the programs installed with it."""

import subprocess
import sys
import sysconfig
from pathlib import Path

_ROWS = Path(__file__).with_name("targets.txt").read_text().splitlines()
TARGETS = {name: flags for name, *flags in map(str.split, _ROWS) if not name.startswith("#")}


def find(name: str) -> Path:
    """A program installed for this Python: the native binary, where a wheel has one."""
    iree = Path(sysconfig.get_path("platlib"), "iree")
    for folder in iree / "_runtime_libs", iree / "compiler/_mlir_libs", Path(sys.executable).parent:
        if (folder / name).is_file():
            return folder / name
    sys.exit(f"{name} is not installed for {sys.executable}: see scripts/requirements.txt")


def run(name: str, *args: str | Path, cwd: Path | None = None) -> str:
    """Runs an installed program and returns what it printed."""
    command = [find(name), *args]
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, cwd=cwd).stdout
