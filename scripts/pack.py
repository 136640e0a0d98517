"""Fills a folder with the benchmark and the device tests, for a machine that has only Python and
numpy. There, run its scripts: bench, test and sanitize.

To keep the folder small, decode's weights are made on that machine, and MiniLM's are rounded to
f16, with the expected results to match. minilm_embedded is too large to go.
"""

import argparse
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import cargo
import halved
import toolchain
from packed import LEFT_OUT, MANIFEST, TASKS
from runtimes import DEVICE_TARGETS, PEER_PROGRAMS, VULKAN_TARGET
from workloads import WORKLOADS, select
from workloads.workload import Workload, narrows_i64, once

SCRIPTS = Path(__file__).parent
TOO_LARGE = "minilm_embedded"
ENTRY = '#!/bin/sh\nexec python3 -B "$(dirname "$0")/scripts/packed.py" {} "$@"\n'


def clear(out: Path) -> None:
    if (out / MANIFEST).is_file():
        shutil.rmtree(out)
    elif out.exists() and (not out.is_dir() or any(out.iterdir())):
        sys.exit(f"{out} is neither empty nor a pack: name another folder")
    (out / "prebuilt/tests").mkdir(parents=True)
    # Marks the folder as a pack even if this run is interrupted.
    (out / MANIFEST).touch()


def copy_stripped(program: Path, to: Path) -> None:
    subprocess.run(["strip", "-o", to, program], check=True)


def software_vulkan() -> dict[str, str]:
    """The variables under which Vulkan's trials run here, and so compile their modules."""
    command = [os.environ.get("CARGO", "cargo"), "xtask", "env", "vulkan"]
    words = shlex.split(subprocess.check_output(command, cwd=cargo.ROOT, text=True))
    return dict(word.split("=", 1) for word in words if word != "export")


def collect_fixtures(name: str, test: Path, into: Path, variables: dict[str, str]) -> None:
    print(f"running {name} to collect its modules", file=sys.stderr)
    env = {**os.environ, **variables, "TRUNNION_COLLECT": str(into)}
    with tempfile.TemporaryDirectory() as scratch:
        done = subprocess.run([test, "--quiet", *LEFT_OUT], env=env, cwd=scratch, check=False)
    if done.returncode:
        print(f"warning: {name} fails here, so some of its modules may be missing", file=sys.stderr)


def add_workload(workload: Workload, target: str, cache: Path, rounded: Path, to: Path) -> None:
    """Adds only what numpy cannot make."""
    (to / target).mkdir(parents=True, exist_ok=True)
    twin = halved.WORKLOADS.get(workload.name)
    # Where i64 is narrowed, the smaller weights stay in the module, and must be rounded there.
    source, folder = (twin, rounded) if twin and narrows_i64(target) else (workload, cache)
    shutil.copy(source.program.module(folder, target), to / target)
    if twin and twin.weights:
        inputs, expected = twin.arrays(rounded, target)
        for file in [*inputs, expected]:
            shutil.copy(file, to / target)
        weights = twin.weights.file(rounded)
        squeezed = once(rounded / f"{weights.name}.npz", partial(halved.squeeze, weights))
        shutil.copy(squeezed, to)


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask pack", description=__doc__)
    names = [name for name in WORKLOADS if name != TOO_LARGE]
    all_targets = sorted(set(DEVICE_TARGETS.values()))
    add = parser.add_argument
    add("out", type=Path, metavar="DIR", help="the folder; an earlier pack there is replaced")
    add("--only", default=",".join(names), help="default: %(default)s")
    add("--target", action="append", choices=all_targets, help="for the workloads (default: all)")
    add("--no-tests", action="store_true", help="leave out the device tests")
    add("--folder", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    workloads, targets = select(args.only), args.target or all_targets
    if WORKLOADS[TOO_LARGE] in workloads:
        parser.error(f"{TOO_LARGE} is too large to pack; minilm is the same model")

    cli, tests = cargo.build(with_device_tests=not args.no_tests)
    out = args.out.resolve()
    clear(out)
    prebuilt = out / "prebuilt"
    copy_stripped(cli, prebuilt / "trunnion")
    for program in PEER_PROGRAMS:
        shutil.copy(toolchain.find(program), prebuilt)
    variables = software_vulkan() if tests and VULKAN_TARGET in targets else {}
    for name, test in tests.items():
        copy_stripped(test, prebuilt / "tests" / name)
        collect_fixtures(name, test, prebuilt, variables)

    key = hashlib.sha256(args.folder.name.encode() + Path(halved.__file__).read_bytes())
    rounded = args.folder / f"rounded-{key.hexdigest()[:20]}"
    for target in targets:
        for workload in workloads:
            add_workload(workload, target, args.folder, rounded, prebuilt / "workloads")

    shutil.copytree(SCRIPTS, out / "scripts", ignore=shutil.ignore_patterns("__pycache__"))
    for task in TASKS:
        (out / task).write_text(ENTRY.format(task))
        (out / task).chmod(0o755)
    manifest = {
        "key": key.hexdigest()[:20],
        "workloads": [workload.name for workload in workloads],
        "targets": targets,
        "tests": sorted(tests),
    }
    (out / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
    size = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
    print(f"packed {size / 2**20:.1f} MiB in {out}; its scripts are {', '.join(TASKS)}")


if __name__ == "__main__":
    main()
