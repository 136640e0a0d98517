"""Counts how each runtime fares, and prints the counts side by side. Needs only Python."""

import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

PATIENCE_SECONDS = 300

US, PEER = "trunnion", "peer"
PASSED, FAILED, NOT_COMPILED = "passed", "failed", "not compiled"


class NotCompiled(Exception):
    """The compiler made no module of a case, for this reason."""


@dataclass(frozen=True)
class Ended:
    """How a program ended."""

    stdout: str
    fault: str  # Empty if it succeeded.
    crashed: bool  # Or hung.


def execute(command: Sequence[str | Path]) -> Ended:
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=PATIENCE_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return Ended("", f"it took over {PATIENCE_SECONDS} s", crashed=True)
    said = " ".join(done.stderr.split())[:400]
    fault = f"status {done.returncode}: {said}" if done.returncode else ""
    return Ended(done.stdout, fault, crashed=done.returncode < 0 or "panicked at" in said)


@dataclass
class Tally:
    runtimes: list[str]
    verbose: bool = False
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    ours_alone: list[str] = field(default_factory=list)

    def not_compiled(self, case: str, reason: object) -> None:
        self.counts.update((runtime, NOT_COMPILED) for runtime in self.runtimes)
        if self.verbose:
            print(f"{case}: {NOT_COMPILED}: {reason}", flush=True)

    def ran(self, case: str, faults: dict[str, str]) -> None:
        """Takes what went wrong on each runtime, which is empty where the case passed."""
        for runtime, fault in faults.items():
            self.counts[runtime, FAILED if fault else PASSED] += 1
            if fault:
                print(f"{case}: {FAILED} on {runtime}: {fault}", flush=True)
        if self.verbose and not any(faults.values()):
            print(f"{case}: {PASSED}", flush=True)
        if faults[US] and not faults.get(PEER):
            self.ours_alone.append(case)

    def conclude(self, title: str, *, all_must_pass: bool = False) -> int:
        """Prints the table, and gives the exit status."""
        print(f"\n{title}\n{'':14}" + "".join(f"{runtime:>10}" for runtime in self.runtimes))
        for row in PASSED, FAILED, NOT_COMPILED:
            print(f"{row:14}" + "".join(f"{self.counts[name, row]:10}" for name in self.runtimes))
        if PEER in self.runtimes:
            print(f"failed only on {US}: {', '.join(self.ours_alone) or 'none'}")
        missed = self.counts[US, FAILED] + self.counts[US, NOT_COMPILED]
        excess = missed if all_must_pass else len(self.ours_alone)
        return 1 if excess or not self.counts[US, PASSED] else 0
