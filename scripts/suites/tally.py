"""Counts each runtime's passes and failures, and prints them side by side. Needs only Python."""

import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import sanitizer

TIMEOUT_SECONDS = 300

TRUNNION, IREE = "trunnion", "IREE"
PASSED, FAILED, NOT_COMPILED = "passed", "failed", "not compiled"


class NotCompiled(Exception):
    """A case did not compile. The argument is the reason."""


@dataclass(frozen=True)
class Outcome:
    """How a program ended."""

    stdout: str
    fault: str  # Empty if the program succeeded.
    crashed: bool  # Also true after a timeout.


def execute(command: Sequence[str | Path]) -> Outcome:
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=TIMEOUT_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return Outcome("", f"timed out after {TIMEOUT_SECONDS} s", crashed=True)
    findings = list(filter(sanitizer.is_report, done.stdout.splitlines()))
    # Debian builds ROCr with a check for leaks, and HIP fails that check in any program.
    lines = [line for line in done.stderr.splitlines() if "Resource leak detected by" not in line]
    stderr = " ".join(" ".join([*findings, *lines]).replace("=========", "").split())
    # An error about a call lists all the inputs before it gives the cause.
    brief = stderr if len(stderr) <= 400 else f"{stderr[:200]} ... {stderr[-200:]}"
    fault = f"status {done.returncode}: {brief}" if done.returncode or findings else ""
    return Outcome(done.stdout, fault, crashed=done.returncode < 0 or "panicked at" in stderr)


@dataclass
class Tally:
    runtimes: list[str]
    verbose: bool = False
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    failed_only_on_trunnion: list[str] = field(default_factory=list)

    def not_compiled(self, case: str, reason: object) -> None:
        self.counts.update((runtime, NOT_COMPILED) for runtime in self.runtimes)
        if self.verbose:
            print(f"{case}: {NOT_COMPILED}: {reason}", flush=True)

    def ran(self, case: str, faults: dict[str, str]) -> None:
        """Records a case. `faults` has each runtime's error, which is empty if the case passed."""
        for runtime, fault in faults.items():
            self.counts[runtime, FAILED if fault else PASSED] += 1
            if fault:
                print(f"{case}: {FAILED} on {runtime}: {fault}", flush=True)
        if self.verbose and not any(faults.values()):
            print(f"{case}: {PASSED}", flush=True)
        if faults[TRUNNION] and not faults.get(IREE):
            self.failed_only_on_trunnion.append(case)

    def print_summary(self, title: str, *, all_must_pass: bool = False) -> int:
        """Prints the table, and returns the exit status."""
        print(f"\n{title}\n{'':14}" + "".join(f"{runtime:>10}" for runtime in self.runtimes))
        for row in PASSED, FAILED, NOT_COMPILED:
            print(f"{row:14}" + "".join(f"{self.counts[name, row]:10}" for name in self.runtimes))
        if IREE in self.runtimes:
            print(f"failed only on {TRUNNION}: {', '.join(self.failed_only_on_trunnion) or 'none'}")
        missed = self.counts[TRUNNION, FAILED] + self.counts[TRUNNION, NOT_COMPILED]
        excess = missed if all_must_pass else len(self.failed_only_on_trunnion)
        return 1 if excess or not self.counts[TRUNNION, PASSED] else 0
