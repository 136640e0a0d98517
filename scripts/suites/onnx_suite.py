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

from . import batches, command, onnx_models, packing
from .batches import REJECTED, Batch, Case, Report, Verdict
from .tally import FAILED, PASSED

NEW = "new"

# The compiler's warning when a generated kernel fails to compile.
_FALLBACK = "the model has IREE's slower kernels"


def parser(task: str, description: str | None) -> argparse.ArgumentParser:
    parser = command.parser(task, description, compares_with_iree=False)
    parser.set_defaults(task=task)
    batches.add_report_flags(parser)
    add = parser.add_argument
    add("--target", help="as for `trunnion compile`, such as cuda:sm_90; default: the device")
    add("--sample", action="store_true", help="only CI's cases, which must not be rejected")
    add("--batch", type=int, default=12, metavar="N", help="cases in a module; default: 12")
    add(
        "--rerun",
        action="append",
        choices=[FAILED, REJECTED, PASSED, NEW],
        help="only the cases with this status in the --results file; may be repeated",
    )
    add("--pack", type=Path, metavar="DIR", help="compile into DIR, and run nothing")
    return parser


def add_seed_flags(parser: argparse.ArgumentParser, default_count: int) -> None:
    add = parser.add_argument
    add("--seed", type=int, default=0, help="the first seed; default: 0")
    each = "cases of each generator; default: %(default)s"
    add("--seeds", type=int, default=default_count, metavar="N", help=each)
    add("--case", action="append", metavar="NAME", help="only this case; may be repeated")


def is_cpu(device: str) -> bool:
    return device.startswith(("cpu", "local-"))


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
            "TMPDIR": str(scratch),  # Each rejection leaves a log there.
        }

    def verdicts(self, cases: list[Case]) -> list[Verdict]:
        """Runs cases that can be merged. A batch that fails is split to find the cause."""
        done = self._compile(cases)
        lines = done.stderr.decode(errors="replace").splitlines()
        message = "\n".join(line for line in lines if not line.startswith("compiling with"))
        if done.returncode or _FALLBACK in message:
            if len(cases) == 1:
                return [_rejection(cases[0], done.returncode, message)]
            return self._split(cases, message, onnx_models.blamed(message))
        if not cases[0].calls:
            return [
                Verdict(cases[0], FAILED, "the model compiled, but the CLI cannot pass its values")
            ]
        missing = self._missing_kernels(cases, done.stdout)
        found = self._run(Batch(cases, done.stdout))
        return [missing.get(it.case.name, it) if it.status == PASSED else it for it in found]

    def _missing_kernels(self, cases: list[Case], module: bytes) -> dict[str, Verdict]:
        """The failures of the cases that lack a generated kernel, by name."""
        failures: dict[str, Verdict] = {}
        target = self._target_of(module) if any(case.kernels for case in cases) else ""
        for index, case in enumerate(cases):
            names = onnx_models.kernels(module, index if len(cases) > 1 else None)
            missing = [
                kernel.template
                for kernel in case.kernels
                if not any(re.match(f"generated_({kernel.template})_", name) for name in names)
                and not any(part in target for part in kernel.unless)
            ]
            if missing and len(cases) > 1:
                # Two cases that need the same code share a kernel, which names only one of them.
                failures |= self._missing_kernels([case], self._compile([case]).stdout)
            elif missing:
                message = f"the module has no generated_{missing[0]} kernel, only {names}"
                failures[case.name] = Verdict(case, FAILED, message)
        return failures

    def _target_of(self, module: bytes) -> str:
        words = [str(self.trunnion), "inspect", "-"]
        report = subprocess.run(words, input=module, capture_output=True).stdout.decode()
        return " ".join(re.findall(r"(?m)^targets +(.*)", report))

    def _run(self, batch: Batch) -> list[Verdict]:
        cases = batch.cases
        if self.args.pack:
            self.packed.append(batch)
            return [Verdict(case, PASSED) for case in cases]
        found = batch.run([self.trunnion], self.args.device)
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
        target, device = self.args.target, self.args.device
        flags = [f"--target={target}" if target else f"--device={device}", *cases[0].flags]
        with tempfile.TemporaryDirectory() as scratch:
            # The name is relative, because it may reach the compiler, and so the cache's key.
            Path(scratch, "model.onnx").write_bytes(onnx_models.merged(cases))
            words = [str(self.trunnion), "compile", "model.onnx", "--output=-", *flags]
            return subprocess.run(words, cwd=scratch, env=self.environment, capture_output=True)

    def _failure_dir(self, case: Case) -> Path:
        directory = self.directory / "failures" / case.name
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    def save_failure(self, case: Case) -> str:
        """Saves the case, and returns how to reproduce the failure."""
        directory = self._failure_dir(case)
        case.save(directory)
        (directory / "model.txt").write_text(
            onnx.printer.to_text(onnx.load_from_string(case.model))
        )
        choice = f"--case={case.name}" if "case" in self.args else f"--only='^{case.name}$'"
        target = f" --target={self.args.target}" if self.args.target else ""
        flags = f"--device={self.args.device}{target} {choice}"
        return f"  cargo xtask {self.args.task} {flags}  # {directory}"


def _rejection(case: Case, status: int, message: str) -> Verdict:
    brief = " ".join(message.split())[:600]
    if not status:
        return Verdict(case, FAILED, brief)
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


def run(
    args: argparse.Namespace, title: str, cases: Iterable[Case], allowed_rejections: str = ""
) -> int:
    """Prints each failure and the counts, and returns the exit status. A rejection counts as a
    failure unless its message has `allowed_rejections`."""
    report = Report(args.results, args.verbose)
    with tempfile.TemporaryDirectory() as scratch:
        suite = Suite(args, Path(scratch))
        for verdict in _in_parallel(suite, cases):
            is_allowed = allowed_rejections in verdict.message and not args.sample
            if verdict.status == REJECTED and not is_allowed:
                verdict = replace(verdict, status=FAILED)
            report.add(verdict)
            if verdict.status == FAILED:
                print(suite.save_failure(verdict.case), flush=True)
    if not args.pack:
        return report.print_summary(f"{title} on {args.device}")
    packing.write_launcher(args.pack, "batches")
    batches.save(suite.packed, args.device, args.pack)
    return report.print_summary(f"{title} compiled for {args.target or args.device}")
