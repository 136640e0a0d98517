"""Takes ONNX cases through `trunnion compile` and `trunnion run`, in parallel batches."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import onnx

import toolchain

from . import batches, command, onnx_models, packing, tensors
from .batches import REJECTED, Batch, Case, Report, Verdict
from .tally import FAILED, PASSED

NEW = "new"


def parser(task: str, description: str | None) -> argparse.ArgumentParser:
    parser = command.parser(task, description, compares_with_iree=False)
    parser.set_defaults(task=task)
    batches.add_report_flags(parser)
    add = parser.add_argument
    add("--sample", action="store_true", help="only CI's cases, which must not be rejected")
    add("--batch", type=int, default=12, metavar="N", help="cases in a module; default: 12")
    add(
        "--rerun",
        action="append",
        choices=[FAILED, REJECTED, PASSED, NEW],
        help="only the cases with this status in the --results file; may be repeated",
    )
    add("--pack", type=Path, metavar="DIR", help="compile for --target into DIR, and run nothing")
    return parser


def selected(args: argparse.Namespace, names: Iterable[str]) -> list[str]:
    """The names that --only and --rerun choose."""
    if args.rerun and not args.results:
        sys.exit("--rerun needs --results")
    statuses = batches.latest_statuses(args.results) if args.rerun else {}
    matching = filter(re.compile(args.only).search, names)
    return [name for name in matching if not args.rerun or statuses.get(name, NEW) in args.rerun]


class Suite:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args = args
        self.directory: Path = args.cache.resolve()
        # A copy, so that a build during a long run does not change the program under test.
        self.trunnion = Path(shutil.copy(args.trunnion, scratch / "trunnion"))
        self.packed: list[Batch] = []
        (scratch / "iree-compile").symlink_to(
            Path(__file__).resolve().parent / "cached_compiler.sh"
        )
        path = [str(scratch), str(Path(sys.executable).parent), os.environ["PATH"]]
        self.environment = os.environ | {
            "PATH": os.pathsep.join(path),
            "REAL_COMPILER": str(toolchain.find("iree-compile")),
            "COMPILER_CACHE": str(self.directory),
        }

    def verdicts(self, cases: list[Case]) -> list[Verdict]:
        """Runs cases that can be merged. A batch that fails is split to find the cause."""
        done = self._compile(cases)
        if done.returncode:
            lines = done.stderr.decode(errors="replace").splitlines()
            message = "\n".join(line for line in lines if not line.startswith("compiling with"))
            if len(cases) == 1:
                return [_rejection(cases[0], done.returncode, message)]
            return self._split(cases, message, onnx_models.blamed(message))
        if not cases[0].calls:
            return [
                Verdict(cases[0], FAILED, "the model compiled, but the CLI cannot pass its values")
            ]
        batch = Batch(cases, done.stdout)
        if self.args.pack:
            self.packed.append(batch)
            return [Verdict(case, PASSED) for case in cases]
        found = batch.run(self.trunnion, self.args.device)
        failed = [verdict for verdict in found if verdict.status == FAILED]
        if len(cases) == 1 or not failed:
            return found
        if len(failed) == len(cases):
            return self._split(cases, failed[0].message, onnx_models.blamed(failed[0].message))
        passed = [verdict for verdict in found if verdict.status == PASSED]
        return passed + [self._alone(verdict, cases) for verdict in failed]

    def _split(self, cases: list[Case], message: str, blamed: int | None) -> list[Verdict]:
        if blamed is None:
            parts = cases[: len(cases) // 2], cases[len(cases) // 2 :]
        else:
            parts = [cases[blamed]], cases[:blamed] + cases[blamed + 1 :]
        found = [verdict for part in parts for verdict in self.verdicts(part)]
        if all(verdict.status == PASSED for verdict in found):
            found[0] = self._failed_only_together(Verdict(found[0].case, FAILED, message), cases)
        return found

    def _alone(self, failure: Verdict, cases: list[Case]) -> Verdict:
        (alone,) = self.verdicts([failure.case])
        return self._failed_only_together(failure, cases) if alone.status == PASSED else alone

    def _failed_only_together(self, failure: Verdict, cases: list[Case]) -> Verdict:
        """A merged model is a valid model too, so its failure counts."""
        model = self._failure_dir(failure.case) / "batch.onnx"
        model.write_bytes(onnx_models.merged(cases))
        names = "|".join(case.name for case in cases)
        return replace(failure, message=f"only in {model} ({names}): {failure.message[:1000]}")

    def _compile(self, cases: list[Case]) -> subprocess.CompletedProcess[bytes]:
        device = [f"--device={self.args.device}"]
        # Any Vulkan device gets the same code, and lavapipe is one.
        if self.args.pack and self.args.target != "vulkan":
            device = ["--device=cpu", "--", *toolchain.TARGETS[self.args.target]]
        with tempfile.TemporaryDirectory() as scratch:
            # The name is relative, because it may reach the compiler, and so the cache's key.
            Path(scratch, "model.onnx").write_bytes(onnx_models.merged(cases))
            words = [str(self.trunnion), "compile", "model.onnx", "--output=-", *device]
            return subprocess.run(words, cwd=scratch, env=self.environment, capture_output=True)

    def _failure_dir(self, case: Case) -> Path:
        directory = self.directory / "failures" / case.name
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    def save_failure(self, case: Case) -> str:
        """Saves the model, and a flagfile for each call. Returns how to reproduce the failure."""
        directory = self._failure_dir(case)
        (directory / "model.onnx").write_bytes(case.model)
        (directory / "model.txt").write_text(
            onnx.printer.to_text(onnx.load_from_string(case.model))
        )
        calls = {f"call{i}": (call.inputs, call.outputs) for i, call in enumerate(case.calls)}
        calls |= {f"invalid{i}": (inputs, []) for i, inputs in enumerate(case.invalid_inputs)}
        for name, sides in calls.items():
            flags = [
                f"--{flag}={tensors.write(array, directory / f'{name}.{flag}{index}.bin')}\n"
                for flag, arrays in zip(["input", "expected_output"], sides, strict=True)
                for index, array in enumerate(arrays)
            ]
            (directory / f"{name}.flags").write_text("".join(flags))
        choice = f"--case={case.name}" if "case" in self.args else f"--only='^{case.name}$'"
        return f"  cargo xtask {self.args.task} --device={self.args.device} {choice}  # {directory}"


def _rejection(case: Case, status: int, message: str) -> Verdict:
    brief = " ".join(message.split())[:600]
    if status != 1 or "panicked at" in message:
        return Verdict(case, FAILED, f"trunnion compile crashed with status {status}: {brief}")
    if not onnx_models.names_its_cause(message, case):
        return Verdict(case, FAILED, f"the error names no operator, input or output: {brief}")
    return Verdict(case, REJECTED, brief)


def _in_parallel(suite: Suite, cases: Iterable[Case]) -> Iterator[Verdict]:
    # All cases are made before the first thread starts, since making one may fork.
    groups = list(onnx_models.grouped(cases, suite.args.batch))
    pool = ThreadPoolExecutor(suite.args.jobs)
    try:
        for verdicts in pool.map(suite.verdicts, groups):
            yield from verdicts
    finally:
        pool.shutdown(cancel_futures=True)


def run(args: argparse.Namespace, title: str, cases: Iterable[Case]) -> int:
    """Prints each failure and the counts, and returns the exit status."""
    report = Report(args.results, args.verbose)
    with tempfile.TemporaryDirectory() as scratch:
        suite = Suite(args, Path(scratch))
        for verdict in _in_parallel(suite, cases):
            if verdict.status == REJECTED and args.sample:
                verdict = replace(verdict, status=FAILED)
            report.add(verdict)
            if verdict.status == FAILED:
                print(suite.save_failure(verdict.case), flush=True)
    if not args.pack:
        return report.print_summary(f"{title} on {args.device}")
    packing.write_launcher(args.pack, "batches", "tensors")
    batches.save(suite.packed, args.device, args.pack)
    return report.print_summary(f"{title} compiled for {args.target}")
