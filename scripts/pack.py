"""Writes a pack: a directory with the benchmark and the device tests, for a machine that has only
Python and numpy. On that machine, run the pack's scripts: bench, test and sanitize.

To keep the pack small, decode's weights are generated on that machine, and MiniLM's weights are
rounded to f16. MiniLM's expected results are computed from the rounded weights.
"""

import argparse
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

import cargo
import f16_weights
import toolchain
from calls import cases
from calls.engines import DEVICE_TARGETS, IREE_PROGRAMS, VULKAN_TARGET
from cargo import BARE_REPLAY
from packed import MANIFEST, SKIPPED_TESTS, TASKS
from workloads.workload import narrows_i64, once

SCRIPTS = Path(__file__).parent
CALLS_PACKAGE = Path(cases.__file__).parent
ENTRY = '#!/bin/sh\nexec python3 -B "$(dirname "$0")/scripts/packed.py" {} "$@"\n'


def clear(out: Path) -> None:
    if (out / MANIFEST).is_file():
        shutil.rmtree(out)
    elif out.exists() and (not out.is_dir() or any(out.iterdir())):
        sys.exit(f"{out} is neither empty nor a pack: name another directory")
    (out / "prebuilt/tests").mkdir(parents=True)
    # Marks the directory as a pack even if this run is interrupted.
    (out / MANIFEST).touch()


def copy_stripped(program: Path, to: Path) -> None:
    subprocess.run(["strip", "-o", to, program], check=True)


def copy_scripts(to: Path) -> None:
    """Puts the benchmark's package next to packed.py, which then needs no PYTHONPATH."""
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(SCRIPTS, to, ignore=ignore)
    shutil.copytree(CALLS_PACKAGE, to / CALLS_PACKAGE.name, ignore=ignore)


def software_vulkan() -> dict[str, str]:
    """The environment in which the Vulkan tests run on this machine, and so compile modules."""
    command = [os.environ.get("CARGO", "cargo"), "xtask", "env", "vulkan"]
    words = shlex.split(subprocess.check_output(command, cwd=cargo.ROOT, text=True))
    return dict(word.split("=", 1) for word in words if word != "export")


def collect_fixtures(name: str, test: Path, into: Path, variables: dict[str, str]) -> None:
    print(f"running {name} to collect its modules", file=sys.stderr)
    env = {**os.environ, **variables, "TRUNNION_COLLECT": str(into)}
    with tempfile.TemporaryDirectory() as scratch:
        done = subprocess.run([test, "--quiet", *SKIPPED_TESTS], env=env, cwd=scratch, check=False)
    if done.returncode:
        print(f"warning: {name} fails here, so some of its modules may be missing", file=sys.stderr)


def add_minilm(name: str, target: str, cache: Path, rounded: Path, to: Path) -> None:
    rounded_cases = cases.cases(rounded, target, f16_weights.rounded_minilm)
    workload = rounded_cases[name].workload
    plain = rounded_cases["minilm"]
    assert plain.graph and plain.workload.weights
    weights = plain.workload.weights.file(rounded)
    compressed = once(rounded / f"{weights.name}.npz", partial(f16_weights.compress, weights))
    if not (to / compressed.name).exists():
        shutil.copy(compressed, to)
        shutil.copy(plain.graph(), to)
    inputs, expected = workload.arrays(rounded, target)
    for file in [*inputs, expected]:
        shutil.copy(file, to / target)

    def write_stripped(file: Path) -> None:
        tensors = (tensor.raw_data for tensor in f16_weights.rounded_minilm().graph.initializer)
        f16_weights.strip_weights(module, weights, tensors, file)

    # A module that embeds any weights must be compiled from the rounded model. A target that
    # narrows i64 embeds the small tensors even when the other weights are parameters.
    if not workload.weights or narrows_i64(target):
        module = workload.program.module(rounded, target)
    else:
        module = cases.cases(cache, target)[name].workload.program.module(cache, target)
    packed_module = (
        module if workload.weights else once(module.with_suffix(".vmfb.npz"), write_stripped)
    )
    shutil.copy(packed_module, to / target)


def add_case(case: cases.Case, target: str, cache: Path, to: Path) -> None:
    """Adds only the files that the other machine cannot generate with numpy."""
    shutil.copy(case.workload.program.module(cache, target), to / target)
    if case.graph:
        shutil.copy(case.graph(), to)
    if case.checked_by_onnxruntime:
        case.workload.arrays(to, target)


def add_workloads(names: list[str], target: str, cache: Path, rounded: Path, to: Path) -> None:
    (to / target).mkdir(parents=True)
    for name, case in cases.cases(cache, target).items():
        if name in names and name.startswith("minilm"):
            add_minilm(name, target, cache, rounded, to)
        elif name in names:
            add_case(case, target, cache, to)


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask pack", description=__doc__)
    all_targets = sorted(set(DEVICE_TARGETS.values()))
    add = parser.add_argument
    add("out", type=Path, metavar="DIR", help="the directory; an earlier pack in it is replaced")
    add("--only", default=",".join(cases.names()), help="default: %(default)s")
    add("--target", action="append", choices=all_targets, help="for the workloads (default: all)")
    add("--no-tests", action="store_true", help="leave out the device tests")
    add("--trunnion", type=Path, help="pack this binary, with no tests and no bare replay")
    add("--archive", type=Path, metavar="FILE", help="also write the directory as a .tar.gz")
    add("--cache-dir", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    names = cases.select(args.only)
    targets = sorted(set(args.target or all_targets))
    if args.trunnion and not args.trunnion.is_file():
        parser.error(f"--trunnion: there is no file {args.trunnion}")

    cli, bare_replay, tests = cargo.programs(args.trunnion, with_device_tests=not args.no_tests)
    out = args.out.resolve()
    clear(out)
    prebuilt = out / "prebuilt"
    copy_stripped(cli, prebuilt / "trunnion")
    if bare_replay:
        copy_stripped(bare_replay, prebuilt / BARE_REPLAY)
    for program in IREE_PROGRAMS:
        shutil.copy(toolchain.find(program), prebuilt)
    variables = software_vulkan() if tests and VULKAN_TARGET in targets else {}
    for name, test in tests.items():
        copy_stripped(test, prebuilt / "tests" / name)
        collect_fixtures(name, test, prebuilt, variables)

    key = hashlib.sha256(args.cache_dir.name.encode() + Path(f16_weights.__file__).read_bytes())
    rounded = args.cache_dir / f"rounded-{key.hexdigest()[:20]}"
    for target in targets:
        # The time to load decode's weights is measured against a run of add.
        wanted = [*names, "add"] if "decode" in names else names
        add_workloads(wanted, target, args.cache_dir, rounded, prebuilt / "workloads")

    copy_scripts(out / "scripts")
    for task in TASKS:
        (out / task).write_text(ENTRY.format(task))
        (out / task).chmod(0o755)
    manifest = {
        "key": key.hexdigest()[:20],
        "workloads": names,
        "targets": targets,
        "tests": sorted(tests),
    }
    (out / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
    size = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
    print(f"packed {size / 2**20:.1f} MiB in {out}; its scripts are {', '.join(TASKS)}")
    if args.archive:
        # Most files are compressed already, so a higher level would only take longer.
        with tarfile.open(args.archive, "w:gz", compresslevel=4) as archive:
            archive.add(out, out.name)
        print(f"wrote {args.archive.stat().st_size / 2**20:.1f} MiB to {args.archive}")


if __name__ == "__main__":
    main()
