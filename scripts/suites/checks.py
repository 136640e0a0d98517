"""Runs compiled check tests. Needs only Python, so that a pack can run it on a GPU machine."""

import argparse
import json
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .tally import IREE, TRUNNION, Tally, execute

MANIFEST = "files.json"

# The line that `trunnion check` and iree_checks.py print for each function.
_VERDICT = re.compile(r"^(?:ok +(\S+) \((\d+) checks?\)|FAILED +(\S+): (.*))$", re.MULTILINE)


@dataclass(frozen=True)
class File:
    name: str
    functions: list[str]
    module: str  # Empty if the file did not compile.
    compile_error: str = ""


def run(
    files: Iterable[File], trunnion: Path, device: str, *, with_iree: bool, verbose: bool
) -> int:
    """Prints the counts, and returns the exit status."""
    programs: dict[str, list[str | Path]] = {TRUNNION: [trunnion, "check"]}
    if with_iree:
        programs[IREE] = [sys.executable, "-P", Path(__file__).with_name("iree_checks.py")]
    tally = Tally(list(programs), verbose)
    checks = dict.fromkeys(programs, 0)
    file_count = 0
    for file in files:
        file_count += 1
        if not file.module:
            for function in file.functions:
                tally.not_compiled(f"{file.name}:{function}", file.compile_error)
            continue
        faults: dict[str, dict[str, str]] = {function: {} for function in file.functions}
        for runtime, program in programs.items():
            outcome = execute([*program, f"--module={file.module}", f"--device={device}"])
            verdicts = _VERDICT.findall(outcome.stdout)
            reported = {passed or failed: fault for passed, _, failed, fault in verdicts}
            checks[runtime] += sum(int(count or 0) for _, count, _, _ in verdicts)
            # If a runtime fails without naming a function, count every function as failed.
            if outcome.fault and not any(reported.values()):
                reported.clear()
            for function, by_runtime in faults.items():
                by_runtime[runtime] = reported.get(
                    function, outcome.fault or "the function did not run"
                )
        for function, by_runtime in faults.items():
            tally.ran(f"{file.name}:{function}", by_runtime)
    status = tally.print_summary(f"functions in {file_count} files of check tests, on {device}")
    totals = ", ".join(f"{count} on {runtime}" for runtime, count in checks.items())
    print(f"checks in the functions that passed: {totals}")
    return status


def run_packed(directory: Path) -> int:
    manifest = json.loads((directory / MANIFEST).read_text())
    parser = argparse.ArgumentParser(description="Runs the check tests in this directory.")
    parser.add_argument("trunnion", type=Path, help="the binary to test")
    parser.add_argument("--device", default=manifest["device"], help="default: %(default)s")
    parser.add_argument(
        "--peer", dest="with_iree", action="store_true", help="also run iree.runtime"
    )
    parser.add_argument("--verbose", action="store_true", help="print each function")
    args = parser.parse_args()
    files = (
        File(**file | {"module": file["module"] and str(directory / file["module"])})
        for file in manifest["files"]
    )
    return run(
        files, args.trunnion.resolve(), args.device, with_iree=args.with_iree, verbose=args.verbose
    )
