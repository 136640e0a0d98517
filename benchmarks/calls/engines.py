"""Checks and times a workload with trunnion, with IREE's runtime, and with a bare replay."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

# The portable Vulkan target has slow kernels. The variable selects a target for one GPU instead.
VULKAN_TARGET = os.environ.get("TRUNNION_VULKAN_TARGET") or "vulkan"
DEVICE_TARGETS = {"local-sync": "cpu", "local-task": "cpu", "cuda": "cuda", "vulkan": VULKAN_TARGET}
# Vulkan is used only when it is named, because its device may be a software GPU.
DEFAULT_DEVICES = [device for device in DEVICE_TARGETS if device != "vulkan"]
IREE_PROGRAMS = ["iree-run-module", "iree-benchmark-module"]

# How long a run may take beyond the time that it is asked to measure for.
TIMEOUT_SECONDS = 120

Flags = tuple[str, ...]


class EngineError(Exception):
    """An engine reported an error, crashed, timed out or computed a wrong result."""


@dataclass(frozen=True)
class Engines:
    """The programs that a run compares."""

    trunnion: Path
    iree_dir: Path  # The directory that has IREE_PROGRAMS.
    bare_replay: Path | None = None
    baseline: Path | None = None  # Another trunnion binary.


def run_program(
    program: Path, *args: str, seconds: float = 0, timeout: float = TIMEOUT_SECONDS
) -> subprocess.CompletedProcess[str]:
    """Raises EngineError unless the program succeeds. It is expected to measure for `seconds`."""
    limit = timeout + 3 * seconds
    try:
        done = subprocess.run(
            [program, *args], capture_output=True, errors="replace", timeout=limit, check=False
        )
    except subprocess.TimeoutExpired:
        raise EngineError(f"{program.name} did not finish in {limit:.0f} s") from None
    except OSError as error:
        raise EngineError(f"{program.name}: {error}") from None
    if done.returncode:
        output = (done.stderr + done.stdout).strip()[:600]
        raise EngineError(f"{program} ended with status {done.returncode}: {output}")
    return done


def cores() -> int:
    return len(os.sched_getaffinity(0))


def nvidia_gpus() -> list[str]:
    """The name and driver version of each NVIDIA GPU."""
    if not (smi := shutil.which("nvidia-smi")):
        return []
    try:
        done = run_program(Path(smi), "--query-gpu=name,driver_version", "--format=csv,noheader")
    except EngineError:
        return []
    return [row.replace(", ", ", driver ") for row in done.stdout.splitlines()]


@dataclass(frozen=True)
class Call:
    """A workload on a device."""

    flagfile: Path
    device: str
    result_varies: bool = False  # Whether only the first call returns the expected result.

    def flags(self) -> list[str]:
        return [f"--flagfile={self.flagfile}", f"--device={self.device}"]

    def checks(self) -> list[str]:
        return self.flagfile.with_suffix(".check").read_text().splitlines()

    def checked_flags(self) -> list[str]:
        return [*self.flags(), *self.checks()]


class Timing(NamedTuple):
    """The time of one call. The fields are named as in the output of `trunnion bench --json`."""

    mean_us: float
    median_us: float
    p99_us: float


@dataclass(frozen=True)
class Trunnion:
    program: Path

    def time(self, call: Call, seconds: float) -> Timing:
        """Checks the result of the first call, and of the last call, which is a replay."""
        args = ["bench", *call.checked_flags(), f"--time={seconds}", "--json"]
        done = run_program(self.program, *args, seconds=seconds)
        # A mismatch in the last call is only a warning of the CLI.
        if "--expected_output" in done.stderr and not call.result_varies:
            raise EngineError(f"{self.program}: {done.stderr.strip()[:600]}")
        try:
            report = json.loads(done.stdout)
            return Timing(*(float(report[key]) for key in Timing._fields))
        except (ValueError, KeyError):
            raise EngineError(
                f"{self.program.name} reported no time: {done.stdout[-600:]}"
            ) from None


@dataclass(frozen=True)
class BareReplay:
    """A replay of a call's kernels, with no runtime between them."""

    program: Path

    def mean_us(self, call: Call, seconds: float) -> dict[str, float]:
        """The time of each launch strategy. Each strategy must compute the expected result."""
        backend = {"local-task": str(cores()), "local-sync": "1"}.get(call.device, call.device)
        flags = [*call.flagfile.read_text().splitlines(), *call.checks()]
        done = run_program(self.program, backend, str(seconds), *flags, seconds=seconds)
        try:
            return {strategy: float(mean) for strategy, mean in json.loads(done.stdout).items()}
        except ValueError:
            raise EngineError(
                f"{self.program.name} reported no time: {done.stdout[-600:]}"
            ) from None


@dataclass(frozen=True)
class Iree:
    """IREE's runtime with one choice of flags."""

    directory: Path
    flags: Flags

    def check(self, call: Call) -> None:
        run_program(self.directory / "iree-run-module", *call.checked_flags(), *self.flags)

    def mean_us(self, call: Call, seconds: float) -> float:
        report = run_program(
            self.directory / "iree-benchmark-module",
            *call.flags(),
            *self.flags,
            f"--benchmark_min_time={seconds}s",
            f"--benchmark_min_warmup_time={seconds / 10}",
            "--benchmark_format=json",
            seconds=seconds,
        ).stdout
        try:
            (run,) = json.loads(report)["benchmarks"]
            return float(run["real_time"]) * {"ns": 1e-3, "us": 1, "ms": 1e3}[run["time_unit"]]
        except (ValueError, KeyError):
            raise EngineError(f"iree-benchmark-module reported no time: {report[-600:]}") from None
