"""One run: prepares the models in parallel, and then times one engine at a time."""

import argparse
import gzip
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from multiprocessing import Pipe
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import numpy as np

from calls.engines import EngineError, cores, run_program

from . import report
from .catalog import MODELS
from .packs import Pack
from .report import COMPILED, EAGER, IREE, ONNXRUNTIME, PYTORCH, TRUNNION, Row
from .weights import MODEL, WEIGHTS

# The largest error of a correct result. A quantized model amplifies each difference in rounding.
TOLERANCES = {"f32": 1e-4, "f16": 2e-2, "int8": 0.2}
WORKER = ["-BPm", "models.worker"]
# How many times as long as other steps `torch.compile` may take.
COMPILE_TIMEOUTS = 10
PAST_DEADLINE = "not run before the deadline"


class Worker:
    """A process that times one row in another engine. See worker.py."""

    def __init__(self, python: Path, *args: str) -> None:
        self.connection, child = Pipe()
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        # By default, each worker would start a compiler process for each core.
        env = {"TORCHINDUCTOR_COMPILE_THREADS": "4", **os.environ}
        with child:
            self.process = subprocess.Popen(
                [python, *WORKER, *args, str(child.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self.log,
                stderr=self.log,
                pass_fds=[child.fileno()],
                env=env,
                process_group=0,
            )

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def receive(self, timeout: float) -> Any:
        try:
            if self.connection.poll(timeout):
                return self.connection.recv()
            raise EngineError(f"no answer in {timeout:.0f} s")
        except (EOFError, OSError):
            # Python closes the connection before it prints the exception's traceback.
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(2)
            self.log.seek(0)
            output = self.log.read().decode(errors="replace").strip()[-1000:]
            raise EngineError(f"the worker ended\n{output}") from None

    def send(self, seconds: float | None) -> None:
        with suppress(OSError):  # The next `receive` reports the reason.
            self.connection.send(seconds)

    def close(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.wait()
        self.log.close()


@dataclass
class Session:
    pack: Pack
    scratch: Path
    rows: list[Row]
    args: argparse.Namespace  # The flags of cli.py.
    versions: dict[str, str]
    start: float = field(default_factory=time.monotonic)

    def run(self) -> None:
        kernels = [engine for engine in (TRUNNION, IREE) if engine in self.args.engines]
        on_cpu = [row for row in self.rows if row.device == "cpu"]
        on_gpu = [row for row in self.rows if row.device != "cpu"]
        # Some ways of copying a pack to another machine lose the executable permission.
        Path(shutil.copy(self.pack.binary, self.scratch)).chmod(0o755)
        if self.args.profile:
            (self.args.out / "profiles.txt").write_text("")
        with ThreadPoolExecutor(cores()) as pool:
            names = {row.model for row in (self.rows if kernels else on_cpu)}
            list(pool.map(self.prepare, names))
            for engine in kernels:
                list(pool.map(self.warm_up, on_gpu, [engine] * len(on_gpu)))
        self.log("prepared")
        for row in on_gpu:
            for engine in kernels:
                self.time_ours(row, engine)
        self.time_on_cpu(on_cpu, kernels)
        if PYTORCH in self.args.engines:
            self.time_pytorch([row for row in on_gpu if row.device == "cuda"])

    def log(self, text: str) -> None:
        print(f"{time.monotonic() - self.start:5.1f} s  {text}", flush=True)

    def save(self) -> None:
        if self.args.out:
            rows = [asdict(row) | {"ratio": report.ratio(row, self.rows)} for row in self.rows]
            figures = json.dumps({"versions": self.versions, "rows": rows}, indent=1)
            (self.args.out / "models.json").write_text(figures + "\n")
            (self.args.out / "models.md").write_text(report.table(self.rows) + "\n")

    def record(self, row: Row, engine: str, microseconds: float) -> None:
        row.times.setdefault(engine, []).append(microseconds)
        error = f", error {row.errors[engine]:.1e}" if engine in row.errors else ""
        self.log(f"{row}, {engine}: {microseconds:,.0f} us{error}")
        self.save()

    @contextmanager
    def recording_failure(self, row: Row, engine: str) -> Iterator[None]:
        try:
            yield
        except EngineError as error:
            row.failures[engine] = str(error)
            if str(error) != PAST_DEADLINE:
                self.log(f"{row}, {engine} FAILED: {error}")

    def time_left(self) -> float:
        return float(self.args.deadline) - (time.monotonic() - self.start)

    def limit(self) -> float:
        """How long the next step may take."""
        if self.time_left() <= 0:
            raise EngineError(PAST_DEADLINE)
        return min(float(self.args.timeout + self.args.time), self.time_left())

    def prepare(self, name: str) -> None:
        try:
            if not self.pack.graph(name).exists():
                raise EngineError("the pack lacks this model")
            args = map(str, [self.pack.directory, self.pack.cache, name, self.scratch])
            run_program(Path(sys.executable), *WORKER, "prepare", *args, timeout=self.limit())
        except EngineError as error:
            self.log(f"{name} FAILED: {error}")
            for row in self.rows:
                if row.model == name:
                    row.failures["preparation"] = str(error)

    def can_run(self, row: Row, engine: str) -> bool:
        return not {engine, "preparation"} & row.failures.keys()

    def files(self, row: Row, kind: str) -> list[Path]:
        return sorted((self.scratch / row.model / row.case).glob(f"{kind}???.npy"))

    def call_cli(self, row: Row, engine: str, command: str, *flags: str) -> str:
        """Runs the CLI, and records the error of its results."""
        timeout = self.limit()
        packed = self.pack.module(row.model, row.device, engine)
        if not packed.exists():
            raise EngineError("the pack lacks this module")
        prefix = self.scratch / row.model / row.case / f"{row.device}-{engine}-{command}"
        module = prefix.with_suffix(".vmfb")
        module.write_bytes(gzip.decompress(packed.read_bytes()))
        expected = self.files(row, "expected")
        outputs = [Path(f"{prefix}{index:03}.npy") for index in range(len(expected))]
        done = run_program(
            self.scratch / self.pack.binary.name,
            command,
            str(module),
            f"--device={row.device}",
            f"--parameters=model={self.pack.restored(row.model) / WEIGHTS}",
            *([f"--threads={row.threads}"] if row.threads else []),
            *(f"--input=@{file}" for file in self.files(row, "input")),
            *(f"--output=@{file}" for file in outputs),
            *flags,
            timeout=timeout,
        )
        errors = [*map(relative_error, outputs, expected), row.errors.get(engine, 0)]
        row.errors[engine] = max(errors)
        # A mismatch in the last call is only a warning of the CLI.
        if "--expected_output" in done.stderr:
            row.failures[engine] = "a replay's results differ from the first call's"
        return done.stdout

    def warm_up(self, row: Row, engine: str) -> None:
        """Fills the GPU driver's cache of compiled kernels, which is slow to do serially."""
        if self.can_run(row, engine):
            with self.recording_failure(row, engine):
                self.call_cli(row, engine, "run")

    def time_ours(self, row: Row, engine: str) -> None:
        if not self.can_run(row, engine):
            return
        tolerance = TOLERANCES[MODELS[row.model].precision]
        flags = [f"--time={self.args.time}"]
        with_profile = self.args.profile and engine not in row.times
        if with_profile:
            flags.append("--profile")
        # Replays are compared with the warm-up's results, so that a wrong model is still timed.
        if first := self.files(row, f"{row.device}-{engine}-run"):
            threshold = tolerance * max(map(largest_value, self.files(row, "expected")))
            flags += [f"--expected_{kind}_threshold={threshold}" for kind in ("f16", "f32")]
            flags += [f"--expected_output=@{file}" for file in first]
        with self.recording_failure(row, engine):
            output = self.call_cli(row, engine, "bench", *flags)
            if with_profile:
                with (self.args.out / "profiles.txt").open("a") as file:
                    print(f"## {row}, {engine}\n{output}", file=file)
            if not (median := re.search(r"^ +median +([\d.]+) us", output, re.MULTILINE)):
                raise EngineError(f"the CLI reported no time: {output[:600]}")
            self.record(row, engine, float(median[1]))
            if row.errors[engine] > tolerance:
                raise EngineError(f"wrong results, with an error of {row.errors[engine]:.1e}")

    def time_worker(self, row: Row, engine: str, worker: Worker) -> None:
        timeout = self.limit()
        worker.signal(signal.SIGCONT)
        try:
            worker.send(self.args.time)
            self.record(row, engine, worker.receive(timeout))
        finally:
            worker.signal(signal.SIGSTOP)

    def time_on_cpu(self, rows: list[Row], kernels: list[str]) -> None:
        """Each worker is stopped except while it is timed, because onnxruntime's threads spin."""
        with ExitStack() as stack:
            workers: dict[str, Worker] = {}
            for row in rows if ONNXRUNTIME in self.args.engines else []:
                if self.can_run(row, ONNXRUNTIME):
                    graph = self.pack.restored(row.model) / MODEL
                    args = [row.model, row.case, str(row.threads), str(graph)]
                    workers[str(row)] = Worker(Path(sys.executable), ONNXRUNTIME, *args)
                    stack.callback(workers[str(row)].close)
            for row in rows:
                if worker := workers.get(str(row)):
                    with self.recording_failure(row, ONNXRUNTIME):
                        self.versions[ONNXRUNTIME] = worker.receive(self.limit())
                    worker.signal(signal.SIGSTOP)
            for row in rows:
                engines = [*kernels, ONNXRUNTIME]
                for _ in range(self.args.rounds):
                    for engine in engines:
                        if engine in kernels:
                            self.time_ours(row, engine)
                        elif str(row) in workers and self.can_run(row, engine):
                            with self.recording_failure(row, engine):
                                self.time_worker(row, engine, workers[str(row)])
                    # Alternating the order keeps a drift in speed from favouring one engine.
                    engines.reverse()

    def time_pytorch(self, rows: list[Row]) -> None:
        """The workers compile in parallel. When one is ready, the others stop while it is timed."""
        with ExitStack() as stack:
            pending: dict[Worker, Row] = {}
            for row in rows:
                worker = Worker(self.args.pytorch, PYTORCH, row.model, row.case)
                stack.callback(worker.close)
                pending[worker] = row
            end = time.monotonic() + min(COMPILE_TIMEOUTS * self.args.timeout, self.time_left())
            while pending:
                ready = wait([it.connection for it in pending], max(end - time.monotonic(), 0))
                worker = next(it for it in pending if not ready or it.connection in ready)
                row = pending.pop(worker)
                engine = COMPILED if EAGER in row.times else EAGER
                with self.recording_failure(row, engine):
                    timeout = self.limit()
                    if not ready:
                        raise EngineError("not ready in time")
                    self.versions[PYTORCH] = worker.receive(timeout)
                    for other in pending:
                        other.signal(signal.SIGSTOP)
                    self.time_worker(row, engine, worker)
                    if engine == EAGER:
                        worker.send(None)
                        pending[worker] = row
                if worker not in pending:
                    worker.signal(signal.SIGSTOP)
                for other in pending:
                    other.signal(signal.SIGCONT)


def largest_value(file: Path) -> float:
    return float(np.abs(np.load(file)).max())


def relative_error(actual_file: Path, expected_file: Path) -> float:
    actual, expected = (np.load(file).astype(np.float32) for file in (actual_file, expected_file))
    if actual.shape != expected.shape:
        raise EngineError(f"a result has the shape {actual.shape}, and not {expected.shape}")
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    return float("inf") if np.isnan(error) else float(error)
