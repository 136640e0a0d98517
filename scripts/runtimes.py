"""How to check and time a workload with trunnion, and with its peer, IREE's own runtime."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

# The portable target's kernels are slow. Those for one chip are timed by naming its target.
VULKAN_TARGET = os.environ.get("TRUNNION_VULKAN_TARGET") or "vulkan"
DEVICE_TARGETS = {"local-sync": "cpu", "local-task": "cpu", "cuda": "cuda", "vulkan": VULKAN_TARGET}
# Vulkan is used only when it is named, as its device may be in software.
USUAL_DEVICES = [device for device in DEVICE_TARGETS if device != "vulkan"]
BARE_PROGRAM = "trunnion-floor"
PEER_PROGRAMS = ["iree-run-module", "iree-benchmark-module"]

# How long a run may take beyond the time that it is asked to measure for.
PATIENCE_SECONDS = 120

Flags = tuple[str, ...]


class Failure(Exception):
    """A runtime refused, crashed, hung or gave a wrong result."""


def finished(program: Path, *args: str, seconds: float = 0) -> subprocess.CompletedProcess[str]:
    limit = PATIENCE_SECONDS + 3 * seconds
    try:
        done = subprocess.run(
            [program, *args], capture_output=True, errors="replace", timeout=limit, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(f"{program.name}: {error}") from None
    if done.returncode:
        said = (done.stderr + done.stdout).strip()[:600]
        raise Failure(f"{program.name} ended with status {done.returncode}: {said}")
    return done


def cores() -> int:
    return len(os.sched_getaffinity(0))


def nvidia_gpus() -> list[str]:
    """The name and driver of each."""
    if not (smi := shutil.which("nvidia-smi")):
        return []
    try:
        done = finished(Path(smi), "--query-gpu=name,driver_version", "--format=csv,noheader")
    except Failure:
        return []
    return [row.replace(", ", ", driver ") for row in done.stdout.splitlines()]


@dataclass(frozen=True)
class Call:
    """A workload on a device."""

    flagfile: Path
    device: str
    varies: bool = False  # Whether only the first call gives the expected result.

    def flags(self) -> list[str]:
        return [f"--flagfile={self.flagfile}", f"--device={self.device}"]

    def checks(self) -> list[str]:
        return self.flagfile.with_suffix(".check").read_text().splitlines()

    def checked_flags(self) -> list[str]:
        return [*self.flags(), *self.checks()]


@dataclass(frozen=True)
class Trunnion:
    program: Path

    def time(self, call: Call, seconds: float) -> list[float]:
        """The mean, the median and the 99th percentile of a call's time, in microseconds.

        The first call must give the expected result, and so must the last, which is a replay.
        """
        args = ["bench", *call.checked_flags(), f"--time={seconds}", "--json"]
        done = finished(self.program, *args, seconds=seconds)
        if "--expected_output" in done.stderr and not call.varies:
            raise Failure(f"{self.program.name}: {done.stderr.strip()[:600]}")
        try:
            report = json.loads(done.stdout)
            return [float(report[key]) for key in ("mean_us", "median_us", "p99_us")]
        except (ValueError, KeyError):
            raise Failure(f"{self.program.name} gave no time: {done.stdout[-600:]}") from None


@dataclass(frozen=True)
class Bare:
    """A replay of a call's kernels, with no runtime between them."""

    program: Path

    def mean_us(self, call: Call, seconds: float) -> dict[str, float]:
        """By route. Each must give the expected result."""
        place = {"local-task": str(cores()), "local-sync": "1"}.get(call.device, call.device)
        flags = [*call.flagfile.read_text().splitlines(), *call.checks()]
        done = finished(self.program, place, str(seconds), *flags, seconds=seconds)
        try:
            return {route: float(mean) for route, mean in json.loads(done.stdout).items()}
        except ValueError:
            raise Failure(f"{self.program.name} gave no time: {done.stdout[-600:]}") from None


@dataclass(frozen=True)
class Peer:
    """IREE's runtime with one choice of flags."""

    folder: Path
    flags: Flags

    def check(self, call: Call) -> None:
        finished(self.folder / "iree-run-module", *call.checked_flags(), *self.flags)

    def mean_us(self, call: Call, seconds: float) -> float:
        report = finished(
            self.folder / "iree-benchmark-module",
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
            raise Failure(f"iree-benchmark-module gave no time: {report[-600:]}") from None
