"""The flags that every suite takes."""

import argparse
from pathlib import Path

import toolchain

from .tally import IREE, TRUNNION


def parser(
    task: str, description: str | None, compares_with_iree: bool = True
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"cargo xtask {task}", description=description)
    add = parser.add_argument
    add("--cache-dir", dest="cache", type=Path, required=True, help="where compiled cases are kept")
    add("--trunnion", type=Path, required=True, help="the binary to test")
    add("--device", default="local-task", help="default: %(default)s")
    add("--only", default="", metavar="REGEX", help="only the cases whose names match")
    if compares_with_iree:
        add("--target", choices=toolchain.TARGETS, required=True, help="default: the device's")
        add("--no-peer", dest="with_iree", action="store_false", help="skip IREE's runtime")
    add("--verbose", action="store_true", help="print each case, and not only those that fail")
    return parser


def runners(args: argparse.Namespace) -> dict[str, list[str | Path]]:
    """For each runtime, the command that calls one function."""
    ours: dict[str, list[str | Path]] = {TRUNNION: [args.trunnion, "run"]}
    return ours | {IREE: [toolchain.find("iree-run-module")]} if args.with_iree else ours
