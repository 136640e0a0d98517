"""Times each workload with trunnion, and with IREE's own runtime at its best flags.

Each must give the right result on inputs that are new in each run. They then take turns for some
rounds. docs/performance.md has the method. A wrong result fails the run; a missed goal does not.
"""

import argparse
import math
import secrets
import sys
import tempfile
import time
from pathlib import Path

import cargo
import toolchain
from benchmark import cases, chart, report
from benchmark.figures import Calls, Figures, Starts
from benchmark.places import FEW_CORES, places
from benchmark.session import Session
from runtimes import DEVICE_TARGETS, USUAL_DEVICES, Bare, Trunnion, cores, nvidia_gpus

PARTS = ["calls", "starts"]


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("it must be above zero")
    return float(text)


def natural(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError("it must not be below zero")
    return int(text)


def arguments(prog: str, workloads: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=prog, description=__doc__)
    add = parser.add_argument
    add("--device", action="append", choices=DEVICE_TARGETS, help="default: all here but vulkan")
    counts, usual = range(1, cores() + 1), f"for local-task (default: all, and {FEW_CORES})"
    add("--cores", action="append", type=int, choices=counts, metavar="N", help=usual)
    add("--only", default=",".join(workloads), help="default: %(default)s")
    add("--part", action="append", choices=PARTS, help="warm calls, or whole runs (default: both)")
    add("--time", type=positive, default=0.25, help="seconds in a round (default: %(default)s)")
    add("--rounds", type=int, choices=range(1, 100), default=3, metavar="N", help="default: 3")
    add("--seed", type=natural, help="of the inputs (default: a new one)")
    add("--save", type=Path, metavar="JSON", help="keep the figures, as each row is measured")
    merge = "measure nothing: merge saved figures, and print the manual's tables"
    add("--report", type=Path, nargs="+", metavar="JSON", help=merge)
    add("--chart", type=Path, metavar="SVG", help="draw the manual's chart")
    return parser


def present_devices() -> list[str]:
    return [d for d in reversed(USUAL_DEVICES) if d != "cuda" or nvidia_gpus()]


def conclude(args: argparse.Namespace, figures: Figures) -> int:
    """Gives the exit status."""
    print(f"\n{report.summary(figures)}")
    if args.chart:
        args.chart.write_text(chart.draw(figures), encoding="utf-8")
    return 1 if any(row.error for row in [*figures.calls, *figures.starts]) else 0


def show(args: argparse.Namespace) -> int:
    figures = Figures.merged(args.report)
    print(report.tables(figures))
    if args.save:
        figures.save(args.save)
    return conclude(args, figures)


def run(
    args: argparse.Namespace, ours: Trunnion, bare: Bare | None, peer_folder: Path, folder: Path
) -> int:
    """Measures, prints each row, and gives the exit status."""
    began, figures, where = time.monotonic(), Figures(), places(args.device, args.cores)
    seed = secrets.randbits(32) if args.seed is None else args.seed
    print(*{place.hardware(): None for place in where}, f"Inputs from --seed={seed}", sep="\n")
    print(f"Wall time of one call in microseconds: the median of {args.rounds} or more rounds'")
    print(
        f"means, at {args.time} s a round. Above 1x, trunnion is faster. p50 and p99 are its own."
    )
    print(f"\n{report.HEADING}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        session = Session(
            ours, peer_folder, folder, Path(scratch), seed, args.time, args.rounds, bare
        )
        for row in session.rows(cases.select(args.only), where, args.part or PARTS):
            print(report.lines(row), flush=True)
            if isinstance(row, Calls):
                figures.calls.append(row)
            elif isinstance(row, Starts):
                figures.starts.append(row)
            if args.save:
                figures.save(args.save)
    if not figures.calls and not figures.starts:
        sys.exit("none of these workloads is measured on these devices")
    print(f"\nIt took {time.monotonic() - began:.0f} s.", end="")
    return conclude(args, figures)


def main() -> int:
    parser = arguments("cargo xtask bench", cases.names())
    parser.add_argument("--trunnion", type=Path, help="a binary to time, with no bare replay")
    parser.add_argument("--folder", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.report:
        return show(args)
    cases.select(args.only)  # Refuses a wrong name before the long build.
    args.device = args.device or present_devices()
    ours, bare, _ = cargo.programs(args.trunnion, with_device_tests=False)
    peer_folder = toolchain.find("iree-benchmark-module").parent
    return run(args, Trunnion(ours), Bare(bare) if bare else None, peer_folder, args.folder)


if __name__ == "__main__":
    sys.exit(main())
