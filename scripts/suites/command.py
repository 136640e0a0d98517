"""The flags that every suite takes."""

import argparse
from pathlib import Path

from toolchain import TARGETS


def parser(task: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"cargo xtask {task}", description=description)
    add = parser.add_argument
    add("--folder", type=Path, required=True, help="where compiled cases are kept")
    add("--trunnion", type=Path, required=True, help="the binary to test")
    add("--device", default="local-task", help="default: %(default)s")
    add("--target", choices=TARGETS, required=True, help="default: the device's")
    add("--only", default="", metavar="REGEX", help="only the cases whose names match")
    add("--no-peer", action="store_true", help="leave out IREE's own runtime")
    add("--verbose", action="store_true", help="print each case, and not only those that fail")
    return parser
