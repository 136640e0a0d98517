"""Times each workload with trunnion and with iree-benchmark-module at its best flags.

Both must first give the expected result. They then take turns for some rounds. The peer reports
only the mean time of a call, so the two are compared by that: the median of the rounds' means.
"""

import argparse
import contextlib
import math
import re
import sys
from pathlib import Path
from statistics import median

import cargo
import toolchain
from runtimes import (
    DEVICE_TARGETS,
    USUAL_DEVICES,
    Call,
    Failure,
    Peer,
    Trunnion,
    cores,
    nvidia_gpus,
    peer_flags,
)
from workloads import WORKLOADS, select

SWEEP_SECONDS = 0.1
# A short sweep is noisy, so a runner-up this close to the winner is also timed in full.
CLOSE = 1.2
ROW = "{:<21} {:<10} {:>10} {:>10} {:>7} {:>10} {:>10}  {}"
HEADINGS = ["workload", "device", "peer", "trunnion", "ratio", "p50", "p99", "the peer's flags"]


def finalists(peer_folder: Path, call: Call, seconds: float) -> list[Peer]:
    """The fastest one or two choices of the peer's flags that give the right result."""
    times: dict[Peer, float] = {}
    for flags in peer_flags(call.device):
        peer = Peer(peer_folder, flags)
        # Its graph mode fails on some models.
        with contextlib.suppress(Failure):
            times[peer] = peer.mean_us(call, min(seconds, SWEEP_SECONDS))
    right: list[Peer] = []
    for peer in sorted(times, key=times.__getitem__):
        if len(right) == 2 or (right and times[peer] > CLOSE * times[right[0]]):
            break
        with contextlib.suppress(Failure):
            peer.check(call)
            right.append(peer)
    if not right:
        default = Peer(peer_folder, ())
        default.check(call)  # Raises the reason.
        return [default]
    return right


def compare(
    ours: Trunnion, peer_folder: Path, call: Call, seconds: float, rounds: int
) -> list[str]:
    """The figures of one row of the table."""
    ours.check(call)
    peer_means: dict[Peer, list[float]] = {p: [] for p in finalists(peer_folder, call, seconds)}
    our_rounds = []
    for _ in range(rounds):
        for peer, means in peer_means.items():
            means.append(peer.mean_us(call, seconds))
        our_rounds.append(ours.time(call, seconds))
    best = min(peer_means, key=lambda peer: median(peer_means[peer]))
    theirs = median(peer_means[best])
    mean, p50, p99 = map(median, zip(*our_rounds, strict=True))
    flags = " ".join(best.flags) or "(defaults)"
    return [figure(theirs), figure(mean), f"{theirs / mean:.2f}x", figure(p50), figure(p99), flags]


def figure(microseconds: float) -> str:
    return f"{microseconds:,.{2 if microseconds < 10 else 1 if microseconds < 1000 else 0}f}"


def print_hardware(devices: list[str]) -> None:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    print(f"CPU: {model[1] if model else 'unknown'}, {cores()} cores")
    for gpu in nvidia_gpus() if {"cuda", "vulkan"} & set(devices) else []:
        print(f"GPU: {gpu}")
    if "vulkan" in devices:
        print(f"Vulkan's target: {DEVICE_TARGETS['vulkan']}")


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("it must be above zero")
    return float(text)


def arguments(prog: str, workloads: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=prog, description=__doc__)
    add = parser.add_argument
    add("--device", action="append", choices=DEVICE_TARGETS, help="default: all here but vulkan")
    add("--only", default=",".join(workloads), help="default: %(default)s")
    add("--time", type=positive, default=0.5, help="seconds in a round (default: %(default)s)")
    add("--rounds", type=int, choices=range(1, 100), default=3, metavar="N", help="default: 3")
    return parser


def present_devices() -> list[str]:
    return [device for device in USUAL_DEVICES if device != "cuda" or nvidia_gpus()]


def run(args: argparse.Namespace, ours: Trunnion, peer_folder: Path, folder: Path) -> int:
    """Prints the table, and gives the exit status."""
    calls = [
        Call(workload.build(folder, DEVICE_TARGETS[device]), device)
        for device in args.device
        for workload in select(args.only)
    ]
    print_hardware(args.device)
    print(f"Wall time of one call in microseconds: the median of {args.rounds} rounds' means, at")
    print(f"{args.time} s a round. Above 1x, trunnion is faster. p50 and p99 are of its calls.\n")
    print(ROW.format(*HEADINGS), flush=True)
    failures = []
    for call in calls:
        name = call.flagfile.stem
        try:
            figures = compare(ours, peer_folder, call, args.time, args.rounds)
        except Failure as failure:
            failures.append(f"{name} on {call.device}: {failure}")
            figures = ["-"] * 5 + ["FAILED: see below"]
        print(ROW.format(name, call.device, *figures), flush=True)
    for message in failures:
        print(f"\nerror: {message}", file=sys.stderr)
    return 1 if failures else 0


def main() -> int:
    parser = arguments("cargo xtask bench", list(WORKLOADS))
    parser.add_argument("--trunnion", type=Path, help="a binary to time, in place of a new build")
    parser.add_argument("--folder", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    select(args.only)  # Refuses a wrong name before the long build.
    args.device = args.device or present_devices()
    ours = Trunnion((args.trunnion or cargo.build(with_device_tests=False)[0]).resolve())
    return run(args, ours, toolchain.find("iree-benchmark-module").parent, args.folder)


if __name__ == "__main__":
    sys.exit(main())
