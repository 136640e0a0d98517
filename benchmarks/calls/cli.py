"""Times each workload with trunnion, and with IREE's runtime at its fastest flags.

Every engine must compute the expected result, on inputs that are new in each run. The engines are
then timed in interleaved rounds. The run fails only if an engine fails or computes a wrong result.
docs/performance.md describes the method.
"""

import argparse
import math
import os
import secrets
import sys
import tempfile
import time
from pathlib import Path

import cargo
import toolchain

from . import cases, chart, report
from .configs import FEW_CORES, device_configs
from .engines import DEFAULT_DEVICES, DEVICE_TARGETS, Engines, cores, nvidia_gpus
from .figures import CallsRow, Figures, StartupRow
from .session import Session

PARTS = ["calls", "startup"]


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be a positive number")
    return float(text)


def non_negative(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError("must not be negative")
    return int(text)


def executable(text: str) -> Path:
    if not (Path(text).is_file() and os.access(text, os.X_OK)):
        raise argparse.ArgumentTypeError(f"{text} is not an executable file")
    return Path(text).resolve()


def arguments(prog: str, workloads: list[str]) -> argparse.ArgumentParser:
    """The flags that `cargo xtask bench` and a pack's `bench` script have in common."""
    parser = argparse.ArgumentParser(prog=prog, description=__doc__)
    add = parser.add_argument
    add(
        "--device",
        action="append",
        choices=DEVICE_TARGETS,
        help="may be repeated (default: every device that is present, except vulkan)",
    )
    add(
        "--cores",
        action="append",
        type=int,
        choices=range(1, cores() + 1),
        metavar="N",
        help=f"cores for local-task; may be repeated (default: all cores, and then {FEW_CORES})",
    )
    add("--only", default=",".join(workloads), help="the workloads (default: %(default)s)")
    add("--part", action="append", choices=PARTS, help="warm calls or whole runs (default: both)")
    add(
        "--baseline",
        type=executable,
        metavar="BINARY",
        help="another trunnion binary, such as an older build, to time in the same rounds",
    )
    add("--time", type=positive, default=0.25, help="seconds per round (default: %(default)s)")
    add("--rounds", type=int, choices=range(1, 100), default=3, metavar="N", help="default: 3")
    add("--seed", type=non_negative, help="the seed of the inputs (default: random)")
    add("--save", type=Path, metavar="JSON", help="save the figures after each row")
    add(
        "--report",
        type=Path,
        nargs="+",
        metavar="JSON",
        help="instead of measuring, merge saved figures and print them as Markdown tables",
    )
    add("--chart", type=Path, metavar="SVG", help="draw the chart of docs/performance.md")
    return parser


def present_devices() -> list[str]:
    return [d for d in reversed(DEFAULT_DEVICES) if d != "cuda" or nvidia_gpus()]


def finish(args: argparse.Namespace, figures: Figures) -> int:
    """Draws the chart, lists the rows that failed, and returns the exit status."""
    if args.chart:
        args.chart.write_text(chart.draw(figures), encoding="utf-8")
    failed = [f"{row.workload} ({row.config})" for row in figures.rows() if row.error]
    if failed:
        print(f"\nFAILED: {', '.join(failed)}")
    return 1 if failed else 0


def show_saved(args: argparse.Namespace) -> int:
    figures = Figures.merged(args.report)
    print(report.tables(figures))
    if args.save:
        figures.save(args.save)
    return finish(args, figures)


def run(args: argparse.Namespace, engines: Engines, cache: Path) -> int:
    """Measures and prints each row, and returns the exit status."""
    start = time.monotonic()
    figures = Figures()
    configs = device_configs(args.device, args.cores)
    seed = secrets.randbits(32) if args.seed is None else args.seed
    print(*dict.fromkeys(config.hardware() for config in configs), sep="\n")
    print(f"Inputs from --seed={seed}")
    print(
        f"Microseconds per call: the median of the means of {args.rounds} rounds of {args.time} s."
    )
    print("The speed-up is IREE's time divided by trunnion's. p50 and p99 are trunnion's.")
    print(f"\n{report.HEADING}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        session = Session(engines, cache, Path(scratch), seed, args.time, args.rounds)
        for row in session.rows(cases.select(args.only), configs, args.part or PARTS):
            print(report.lines(row), flush=True)
            if isinstance(row, CallsRow):
                figures.calls.append(row)
            elif isinstance(row, StartupRow):
                figures.startup.append(row)
            if args.save:
                figures.save(args.save)
    if not figures.rows():
        sys.exit("none of the selected workloads is measured on the selected devices")
    print(f"\nThe run took {time.monotonic() - start:.0f} s.")
    return finish(args, figures)


def main() -> int:
    parser = arguments("cargo xtask bench calls", cases.names())
    parser.add_argument(
        "--trunnion",
        type=executable,
        metavar="BINARY",
        help="time this binary instead of building one; there is then no bare replay",
    )
    parser.add_argument("--cache-dir", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.report:
        return show_saved(args)
    cases.select(args.only)  # Rejects an unknown name before the long build.
    args.device = args.device or present_devices()
    built = cargo.programs(args.trunnion, with_device_tests=False)
    iree_dir = toolchain.find("iree-benchmark-module").parent
    engines = Engines(built.trunnion, iree_dir, built.bare_replay, args.baseline)
    return run(args, engines, args.cache_dir)
