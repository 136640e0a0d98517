"""Runs ONNX's operator cases. Fails if a case fails on trunnion and not on the peer."""

import hashlib
import re
import sys
from pathlib import Path

from workloads.workload import narrows_i64

from . import command, onnx_cases, tensors
from .tally import NotCompiled, Tally

_LINES = Path(__file__).with_name("onnx_sample.txt").read_text().splitlines()
SAMPLE = [name for line in _LINES for name in line.partition("#")[0].split()]


def main() -> int:
    parser = command.parser("onnx", __doc__)
    parser.add_argument("--sample", action="store_true", help="only CI's cases, which must pass")
    parser.add_argument("--first", type=int, metavar="N", help="only N cases, in a fixed shuffle")
    args = parser.parse_args()
    folder = args.folder.resolve()
    cases = onnx_cases.load(folder)
    programs = command.runners(args)
    tally = Tally(list(programs), args.verbose or args.sample)
    # Shuffled, so that a part of the run stands for the whole.
    shuffled = sorted(cases, key=lambda name: hashlib.sha1(name.encode()).digest())
    names = (SAMPLE if args.sample else shuffled)[: args.first]
    for name in filter(re.compile(args.only).search, names):
        case = cases[name].narrowed() if narrows_i64(args.target) else cases[name]
        try:
            module = case.module(folder, args.target)
        except NotCompiled as reason:
            tally.not_compiled(name, reason)
            continue
        flags = [f"--module={module}", f"--device={args.device}"]
        call = case.inputs, case.outputs, case.rtol, case.atol
        faults = {key: tensors.fault([*run, *flags], *call) for key, run in programs.items()}
        tally.ran(name, faults)
    return tally.conclude(f"ONNX operator cases on {args.device}", all_must_pass=args.sample)


if __name__ == "__main__":
    sys.exit(main())
