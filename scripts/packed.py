"""What the scripts of a pack run. Needs only numpy.

The pack itself is never written to. Each task first unpacks it into the user's cache, where the
weights are made once and the flagfiles get their paths.
"""

import argparse
import filecmp
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import bench
import halved
from benchmark import cases
from runtimes import (
    BARE_PROGRAM,
    DEVICE_TARGETS,
    PEER_PROGRAMS,
    USUAL_DEVICES,
    Bare,
    Call,
    Trunnion,
)
from workloads.workload import once, replace

MANIFEST = "trunnion-pack.json"
REQUIRE = "TRUNNION_REQUIRE_DEVICES"
# A pack checks by itself the workloads that --only names, so the tests leave theirs out.
# The ONNX sample needs the compiler.
LEFT_OUT = ["--skip=::workload::", "--skip=onnx_operators", "--skip=::differential"]

# The sanitizer reports what these provoke on purpose, and allocates beside those that count.
NOT_SANITIZED = ["faults::", "out_of_memory", "counting::"]

# All that compute-sanitizer says when it has nothing to report.
ALL_CLEAR = re.compile(r"=+ (COMPUTE-SANITIZER|(ERROR|RACECHECK|LEAK) SUMMARY: 0 .*)")

Command = Sequence[str | Path]


def refresh(source: str, target: str) -> None:
    """Copies a file without disturbing another task that is running or reading the old one."""
    if not (Path(target).exists() and filecmp.cmp(source, target, shallow=False)):
        replace(Path(target), partial(shutil.copy, source))


class Pack:
    def __init__(self) -> None:
        self.source = Path(__file__).resolve().parent.parent
        manifest = json.loads((self.source / MANIFEST).read_text())
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve()
        self.home: Path = cache / "trunnion" / f"unpacked-{manifest['key']}"
        self.folder = self.home / "workloads"
        self.trunnion = self.home / "trunnion"
        has_bare = (self.source / "prebuilt" / BARE_PROGRAM).exists()
        self.bare = Bare(self.home / BARE_PROGRAM) if has_bare else None
        self.workloads: list[str] = manifest["workloads"]
        self.devices = [d for d, target in DEVICE_TARGETS.items() if target in manifest["targets"]]
        self.tests: list[Path] = [self.home / "tests" / name for name in manifest["tests"]]
        # For every test that is started, even only to be listed: it would install the compiler.
        os.environ["TRUNNION_PREBUILT"] = str(self.home)

    def unpack(self, only: str, devices: list[str]) -> None:
        wanted = [*cases.select(only), *devices]
        if missing := [name for name in wanted if name not in self.workloads + self.devices]:
            sys.exit(f"this pack has no modules for {', '.join(missing)}")
        shutil.copytree(
            self.source / "prebuilt", self.home, copy_function=refresh, dirs_exist_ok=True
        )
        # Not every way of carrying a folder keeps its files' modes.
        others = [*PEER_PROGRAMS, *([BARE_PROGRAM] if self.bare else [])]
        for program in [self.trunnion, *self.tests, *(self.home / name for name in others)]:
            program.chmod(0o755)
        for squeezed in self.folder.glob("*.npz"):
            once(squeezed.with_suffix(""), partial(halved.widen, squeezed))
        for hollowed in self.folder.glob("*/*.vmfb.npz"):
            once(hollowed.with_suffix(""), partial(halved.refill, hollowed, self.folder))

    def calls(self, only: str, devices: list[str]) -> list[Call]:
        """Unpacks, and makes the weights and the stored inputs."""
        self.unpack(only, devices)
        names = cases.select(only)
        return [
            Call(case.workload.build(self.folder, DEVICE_TARGETS[device]), device)
            for device in devices
            for name, case in cases.cases(self.folder, DEVICE_TARGETS[device]).items()
            if name in names and not cases.obstacle(case)
        ]

    def arguments(self, task: str) -> argparse.ArgumentParser:
        parser = argparse.ArgumentParser(prog=task, description=TASKS[task].__doc__)
        parser.add_argument("--only", default=",".join(self.workloads), help="default: %(default)s")
        return parser

    def checks(self, calls: list[Call]) -> dict[str, Command]:
        return {
            f"{call.flagfile.stem} on {call.device}": [self.trunnion, "run", *call.checked_flags()]
            for call in calls
        }

    def run_all(
        self,
        commands: dict[str, Command],
        required: list[str],
        is_report: Callable[[str], bool] = lambda _line: False,
    ) -> int:
        """Runs every command, whatever the others did, and gives the exit status."""
        env = {**os.environ, REQUIRE: ",".join(required)}
        failed = []
        for name, command in commands.items():
            print(f"--- {name}", flush=True)
            reports = 0
            with subprocess.Popen(
                command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
            ) as process:
                for line in process.stdout or []:
                    reports += is_report(line)
                    print(line.rstrip()[:400], flush=True)
            if process.returncode or reports:
                failed.append(name)
        print(f"\n{len(commands) - len(failed)} of {len(commands)} passed")
        for name in failed:
            print(f"FAILED: {name}")
        return 1 if failed or not commands else 0


def prepare(pack: Pack, argv: list[str]) -> int:
    """Unpacks, and prints the folder: it has the programs, and workloads/TARGET/NAME.flags."""
    pack.calls(pack.arguments("prepare").parse_args(argv).only, pack.devices)
    print(pack.home)
    return 0


def benchmark(pack: Pack, argv: list[str]) -> int:
    args = bench.arguments("bench", pack.workloads).parse_args(argv)
    if args.report:
        return bench.show(args)
    args.device = args.device or [d for d in bench.present_devices() if d in pack.devices]
    if not args.device:
        sys.exit(f"this pack is for {', '.join(pack.devices)}, which this machine lacks")
    pack.unpack(args.only, args.device)
    return bench.run(args, Trunnion(pack.trunnion), pack.bare, pack.home, pack.folder)


def test(pack: Pack, argv: list[str]) -> int:
    """Runs the device tests and checks the workloads. Other arguments go to the tests."""
    parser = pack.arguments("test")
    choice = "one that must be present (default: all but vulkan)"
    parser.add_argument("--device", action="append", choices=DEVICE_TARGETS, help=choice)
    args, rest = parser.parse_known_args(argv)
    required = args.device or USUAL_DEVICES
    calls = pack.calls(args.only, [device for device in required if device in pack.devices])
    tests: dict[str, Command] = {p.name: [p, *LEFT_OUT, *rest] for p in pack.tests}
    return pack.run_all(tests | pack.checks(calls), required)


def sanitize(pack: Pack, argv: list[str]) -> int:
    """Runs the CUDA tests and workloads under compute-sanitizer, and fails on any report. Other
    arguments, such as --tool=racecheck, go to compute-sanitizer."""
    parser = pack.arguments("sanitize")
    parser.add_argument("--skip", action="append", default=[], help="tests that have this name")
    args, rest = parser.parse_known_args(argv)
    search = os.environ.get("PATH", "") + ":/usr/local/cuda/bin"
    if not (sanitizer := shutil.which("compute-sanitizer", path=search)):
        sys.exit("compute-sanitizer is not on PATH; it comes with the CUDA toolkit")
    calls = pack.calls(args.only, ["cuda"])
    chosen = [
        "cuda",
        "--test-threads=1",
        *LEFT_OUT,
        *(f"--skip={name}" for name in NOT_SANITIZED + args.skip),
    ]
    # The sanitizer counts a program that never starts CUDA as failed.
    tests: dict[str, Command] = {
        program.name: [program, *chosen]
        for program in pack.tests
        if ": test" in subprocess.check_output([program, *chosen, "--list"], text=True)
    }
    prefix = [sanitizer, "--error-exitcode=1", "--target-processes=all", *rest]
    commands = tests | pack.checks(calls)
    return pack.run_all({name: [*prefix, *c] for name, c in commands.items()}, ["cuda"], is_report)


def is_report(line: str) -> bool:
    """The sanitizer's words may follow a test's name on the same line."""
    _, mark, words = line.rstrip().partition("========= ")
    return bool(mark) and not ALL_CLEAR.fullmatch(mark + words)


TASKS = {"bench": benchmark, "test": test, "sanitize": sanitize, "prepare": prepare}

if __name__ == "__main__":
    sys.exit(TASKS[sys.argv[1]](Pack(), sys.argv[2:]))
