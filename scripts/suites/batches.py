"""Runs compiled ONNX cases and checks their results. Needs no compiler, so a pack can run it."""

import argparse
import json
import lzma
import os
import pickle
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from . import sanitizer, tensors
from .tally import FAILED, PASSED
from .tensors import Array

REJECTED = "rejected"
PACKED_BATCHES = "batches.pickle.xz"

# The CLI exits with status 1 after a kernel's fault too, but a fault is not a checked error.
_KERNEL_FAULT = re.compile(r"(?i)\bfault|\bSIG[A-Z]{3,4}\b|illegal|device (is |was )?lost")


@dataclass(frozen=True)
class Call:
    """Valid inputs, and the outputs that they must produce."""

    inputs: list[Array]
    outputs: list[Array]
    # Outputs that are accepted too, where the references disagree and ONNX does not decide.
    alternative: list[Array] | None = None
    reference: str = "ONNX"
    # ONNX prescribes no generator, so only the types and shapes of random outputs are compared.
    is_random: bool = False
    # For each output, a function that says what is wrong with its values. It replaces the case's
    # tolerances.
    checks: Sequence[Callable[[Array], str]] = ()


@dataclass(frozen=True)
class Kernel:
    """A generated kernel that a case's module must have."""

    template: str  # A regular expression.
    unless: list[str]  # Parts of the names of the targets that need not have the kernel.


@dataclass(frozen=True)
class Case:
    name: str
    model: bytes
    calls: Sequence[Call]  # Empty if the CLI cannot pass the case's values, such as strings.
    rtol: float = 0
    atol: float = 0
    invalid_inputs: list[list[Array]] = field(default_factory=list)
    error: str = ""  # A regular expression that the errors of the invalid inputs must match.
    flags: tuple[str, ...] = ()  # For `trunnion compile`.
    kernels: Sequence[Kernel] = ()

    def save(self, directory: Path) -> None:
        """Saves the model, and a flagfile for each call."""
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "model.onnx").write_bytes(self.model)
        calls = {f"call{i}": (call.inputs, call.outputs) for i, call in enumerate(self.calls)}
        calls |= {f"invalid{i}": (inputs, []) for i, inputs in enumerate(self.invalid_inputs)}
        for name, sides in calls.items():
            flags = [
                f"--{flag}={tensors.write(array, directory / f'{name}.{flag}{index}.bin')}\n"
                for flag, arrays in zip(["input", "expected_output"], sides, strict=True)
                for index, array in enumerate(arrays)
            ]
            (directory / f"{name}.flags").write_text("".join(flags))


@dataclass(frozen=True)
class Verdict:
    case: Case
    status: str
    message: str = ""


@dataclass(frozen=True)
class Batch:
    """A module whose inputs and outputs are those of its cases, in order."""

    cases: list[Case]
    module: bytes

    def run(self, trunnion: Sequence[str | Path], device: str) -> list[Verdict]:
        """`trunnion` is the command that starts the CLI."""
        with tempfile.NamedTemporaryFile(suffix=".vmfb") as file:
            Path(file.name).write_bytes(self.module)
            program: list[str | Path] = [*trunnion, "run", file.name, f"--device={device}"]
            faults = dict(reversed([*self._wrong_results(program), *self._missed_errors(program)]))
        return [
            Verdict(case, FAILED if case.name in faults else PASSED, faults.get(case.name, ""))
            for case in self.cases
        ]

    def _wrong_results(self, program: list[str | Path]) -> Iterator[tuple[str, str]]:
        for call_index in range(max(len(case.calls) for case in self.cases)):
            calls = [case.calls[call_index % len(case.calls)] for case in self.cases]
            inputs = [array for call in calls for array in call.inputs]
            outcome, results = tensors.call(program, inputs, [y for c in calls for y in c.outputs])
            for case, call in zip(self.cases, calls, strict=True):
                own, results = results[: len(call.outputs)], results[len(call.outputs) :]
                if fault := outcome.fault or _difference(case, call, own):
                    number = call_index % len(case.calls)
                    shapes = tensors.types(call.inputs)
                    yield case.name, f"call {number} ({shapes}): {fault}"

    def _missed_errors(self, program: list[str | Path]) -> Iterator[tuple[str, str]]:
        for case in self.cases:
            for number, invalid in enumerate(case.invalid_inputs):
                parts = [invalid if c is case else c.calls[0].inputs for c in self.cases]
                outcome, _ = tensors.call(program, [x for part in parts for x in part], [])
                is_checked = not outcome.crashed and not _KERNEL_FAULT.search(outcome.fault)
                if not (outcome.fault and is_checked and re.search(case.error, outcome.fault)):
                    subject = f"invalid call {number} ({tensors.types(invalid)})"
                    yield case.name, f"{subject}: {outcome.fault or 'no error was reported'}"


def _difference(case: Case, call: Call, results: list[Array | str]) -> str:
    for index, result in enumerate(results):
        actual_type = result if isinstance(result, str) else tensors.types([result])
        if call.is_random and actual_type == tensors.types([call.outputs[index]]):
            continue
        options = [call.outputs[index], *([call.alternative[index]] if call.alternative else [])]
        if call.checks and not isinstance(result, str):
            faults = [tensors.type_difference(result, options[0]) or call.checks[index](result)]
        else:
            faults = [tensors.difference(result, it, case.rtol, case.atol) for it in options]
        if all(faults):
            return f"result {index}: {faults[0]} (from {call.reference})"
    return ""


class Report:
    """Prints verdicts as they arrive, and appends them to a file of JSON lines."""

    def __init__(self, results: Path | None, verbose: bool) -> None:
        self.results = results
        self.verbose = verbose
        self.counts: Counter[str] = Counter()

    def add(self, verdict: Verdict) -> None:
        name, status, message = verdict.case.name, verdict.status, verdict.message
        self.counts[status] += 1
        if self.verbose or status == FAILED:
            print(": ".join(filter(None, [name, status, message])), flush=True)
        if self.results:
            with self.results.open("a") as file:
                print(json.dumps({"case": name, "status": status, "message": message}), file=file)

    def print_summary(self, title: str) -> int:
        """Prints the counts, and returns the exit status."""
        print(f"\n{title}")
        for status in PASSED, REJECTED, FAILED:
            print(f"{status:10}{self.counts[status]:6}")
        return 1 if self.counts[FAILED] or not self.counts.total() else 0


def latest_statuses(results: Path) -> dict[str, str]:
    """The last status that a results file records for each case."""
    lines = results.read_text().splitlines() if results.exists() else []
    return {row["case"]: row["status"] for row in map(json.loads, lines)}


def add_report_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    cores = len(os.sched_getaffinity(0))
    add("--jobs", type=int, default=cores, metavar="N", help="default: one for each core")
    add("--results", type=Path, metavar="FILE", help="append a line of JSON for each case")


def save(batches: Iterable[Batch], device: str, directory: Path) -> None:
    (directory / PACKED_BATCHES).write_bytes(lzma.compress(pickle.dumps((device, list(batches)))))


def run_packed(directory: Path) -> int:
    device, batches = pickle.loads(lzma.decompress((directory / PACKED_BATCHES).read_bytes()))
    parser = argparse.ArgumentParser(description="Runs the ONNX cases in this directory.")
    parser.add_argument("trunnion", type=Path, help="the binary to test")
    parser.add_argument("--device", default=device, help="default: %(default)s")
    parser.add_argument(
        "--only", default="", metavar="REGEX", help="only batches with a matching case"
    )
    parser.add_argument("--verbose", action="store_true", help="print each case")
    parser.add_argument(
        "--sanitize", metavar="TOOL", help="run under this tool of compute-sanitizer"
    )
    parser.add_argument(
        "--failures",
        type=Path,
        default=Path(tempfile.gettempdir(), "trunnion-failures"),
        metavar="DIR",
        help="where failed cases are saved; default: %(default)s",
    )
    add_report_flags(parser)
    args = parser.parse_args()
    chosen = [b for b in batches if any(re.search(args.only, case.name) for case in b.cases)]
    report = Report(args.results, args.verbose)
    prefix = sanitizer.command(f"--tool={args.sanitize}") if args.sanitize else []
    trunnion = [*prefix, args.trunnion.resolve()]
    with ThreadPoolExecutor(args.jobs) as pool:
        for verdicts in pool.map(lambda batch: batch.run(trunnion, args.device), chosen):
            for verdict in verdicts:
                report.add(verdict)
                if verdict.status == FAILED:
                    saved = args.failures.resolve() / verdict.case.name
                    verdict.case.save(saved)
                    print(f"  run it again with --only='^{saved.name}$'  # {saved}", flush=True)
    return report.print_summary(f"ONNX cases on {args.device}")
