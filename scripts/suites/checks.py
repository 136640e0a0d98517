"""Runs compiled check tests. It needs only Python, so that it can travel to a GPU machine."""

import argparse
import json
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .tally import PEER, US, Tally, execute

MANIFEST = "files.json"

# What `trunnion check` prints for each function, as does peer_checks.py.
_VERDICT = re.compile(r"^(?:ok +(\S+) \((\d+) checks?\)|FAILED +(\S+): (.*))$", re.MULTILINE)


@dataclass(frozen=True)
class File:
    name: str
    functions: list[str]
    module: str  # Empty if it did not compile.
    refusal: str = ""


def run(files: Iterable[File], trunnion: Path, device: str, *, peer: bool, verbose: bool) -> int:
    """Prints the counts, and gives the exit status."""
    programs: dict[str, list[str | Path]] = {US: [trunnion, "check"]}
    if peer:
        programs[PEER] = [sys.executable, "-P", Path(__file__).with_name("peer_checks.py")]
    tally, checks, file_count = Tally(list(programs), verbose), dict.fromkeys(programs, 0), 0
    for file in files:
        file_count += 1
        if not file.module:
            for function in file.functions:
                tally.not_compiled(f"{file.name}:{function}", file.refusal)
            continue
        faults: dict[str, dict[str, str]] = {function: {} for function in file.functions}
        for runtime, program in programs.items():
            ended = execute([*program, f"--module={file.module}", f"--device={device}"])
            verdicts = _VERDICT.findall(ended.stdout)
            said = {passed or failed: fault for passed, _, failed, fault in verdicts}
            checks[runtime] += sum(int(count or 0) for _, count, _, _ in verdicts)
            # A runtime that fails and blames no function has passed none.
            if ended.fault and not any(said.values()):
                said.clear()
            for function, by_runtime in faults.items():
                by_runtime[runtime] = said.get(function, ended.fault or "it was not run")
        for function, by_runtime in faults.items():
            tally.ran(f"{file.name}:{function}", by_runtime)
    status = tally.conclude(f"functions in {file_count} files of check tests, on {device}")
    print("checks in those that passed:", ", ".join(f"{n} on {who}" for who, n in checks.items()))
    return status


def run_packed(folder: Path) -> int:
    manifest = json.loads((folder / MANIFEST).read_text())
    parser = argparse.ArgumentParser(description="Runs the check tests in this folder.")
    parser.add_argument("trunnion", type=Path, help="the binary to test")
    parser.add_argument("--device", default=manifest["device"], help="default: %(default)s")
    parser.add_argument("--peer", action="store_true", help="run the iree.runtime package too")
    parser.add_argument("--verbose", action="store_true", help="print each function")
    args = parser.parse_args()
    files = (
        File(**file | {"module": file["module"] and str(folder / file["module"])})
        for file in manifest["files"]
    )
    return run(files, args.trunnion.resolve(), args.device, peer=args.peer, verbose=args.verbose)
