"""Builds workloads, and prints the path of each one's flagfile."""

import argparse
from pathlib import Path

from toolchain import TARGETS

from . import WORKLOADS, select

parser = argparse.ArgumentParser(prog="cargo xtask workloads", description=__doc__)
parser.add_argument("--cache-dir", type=Path, required=True, help="where the files are written")
parser.add_argument("--target", choices=TARGETS, default="cpu")
parser.add_argument("--only", default=",".join(WORKLOADS), help="default: %(default)s")
args = parser.parse_args()
for workload in select(args.only):
    print(workload.build(args.cache_dir.resolve(), args.target), flush=True)
