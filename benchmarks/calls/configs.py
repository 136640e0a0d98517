"""The configurations in which a workload is timed: a device, and how many CPU cores it may use."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .engines import DEVICE_TARGETS, cores, nvidia_gpus

FEW_CORES = 2


@dataclass(frozen=True)
class DeviceConfig:
    device: str
    cores: int = 0  # Only for local-task.

    @property
    def label(self) -> str:
        if self.device == "local-task":
            return f"CPU, {self.cores} core{'s' * (self.cores != 1)}"
        return {"local-sync": "CPU, inline", "cuda": "CUDA", "vulkan": "Vulkan"}[self.device]

    @property
    def target(self) -> str:
        return DEVICE_TARGETS[self.device]

    @contextmanager
    def cpu_affinity(self) -> Iterator[None]:
        """Restricts the threads and processes that start inside the context to `cores` CPUs."""
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, sorted(allowed, key=_physical_cores_first)[: self.cores or None])
        try:
            yield
        finally:
            os.sched_setaffinity(0, allowed)

    def hardware(self) -> str:
        if self.target == "cpu":
            model = re.search(r"^model name\s*: (.*)", _cpuinfo(), re.MULTILINE)
            return f"{model[1] if model else 'an unknown CPU'}, {cores()} cores"
        gpus = "; ".join(nvidia_gpus()) or "an unknown GPU"
        return gpus if self.device == "cuda" else f"{gpus}, target {self.target}"


def _physical_cores_first(cpu: int) -> tuple[bool, int]:
    """A sort key that puts one hardware thread of each core before any sibling threads."""
    file = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    first = re.match(r"\d+", file.read_text()) if file.exists() else None
    return bool(first and int(first[0]) != cpu), cpu


def _cpuinfo() -> str:
    return Path("/proc/cpuinfo").read_text()


def cpu_has(feature: str) -> bool:
    return feature in _cpuinfo().split()


def device_configs(devices: list[str], counts: list[int] | None) -> list[DeviceConfig]:
    counts = counts or sorted({cores(), min(cores(), FEW_CORES)}, reverse=True)
    return [
        DeviceConfig(device, count)
        for device in devices
        for count in (counts if device == "local-task" else [0])
    ]
