"""The flags that every suite takes."""

import argparse
from pathlib import Path

import toolchain

from .tally import PEER, US


def parser(task: str, description: str | None, with_peer: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"cargo xtask {task}", description=description)
    add = parser.add_argument
    add("--folder", type=Path, required=True, help="where compiled cases are kept")
    add("--trunnion", type=Path, required=True, help="the binary to test")
    add("--device", default="local-task", help="default: %(default)s")
    add("--target", choices=toolchain.TARGETS, required=True, help="default: the device's")
    add("--only", default="", metavar="REGEX", help="only the cases whose names match")
    if with_peer:
        add("--no-peer", action="store_true", help="leave out IREE's own runtime")
    add("--verbose", action="store_true", help="print each case, and not only those that fail")
    return parser


def runners(args: argparse.Namespace) -> dict[str, list[str | Path]]:
    """For each runtime, the command that calls one function."""
    ours: dict[str, list[str | Path]] = {US: [args.trunnion, "run"]}
    return ours if args.no_peer else ours | {PEER: [toolchain.find("iree-run-module")]}
