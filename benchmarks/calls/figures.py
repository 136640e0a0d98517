"""The measurements of a run, in the form that `--save` writes."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

TRUNNION = "trunnion"
BASELINE = "baseline"
IREE = "IREE"
IREE_MMAP = "IREE, mmap"
# The suffix of a workload that is another workload compiled with additional flags.
TUNED = "_tuned"


@dataclass
class Row:
    workload: str
    config: str  # The label of a DeviceConfig.
    hardware: str
    seed: int | None  # None if the stored inputs were used.
    error: str = ""
    skipped: str = ""


@dataclass
class CallsRow(Row):
    """Warm calls. Each list of times has one entry per round, in microseconds per call."""

    compiler_flags: list[str] = field(default_factory=list)
    trunnion: list[float] = field(default_factory=list)
    trunnion_p50: list[float] = field(default_factory=list)
    trunnion_p99: list[float] = field(default_factory=list)
    baseline: list[float] = field(default_factory=list)  # Of the binary that --baseline names.
    iree: list[float] = field(default_factory=list)
    iree_flags: list[str] = field(default_factory=list)
    bare_replay: dict[str, list[float]] = field(default_factory=dict)  # By launch strategy.
    other: list[float] = field(default_factory=list)  # Of PyTorch or onnxruntime.
    other_name: str = ""
    other_skipped: str = ""

    @property
    def speedup(self) -> float:
        """How many times as fast trunnion is as IREE's runtime."""
        return median(self.iree) / median(self.trunnion)

    @property
    def fastest_bare_replay(self) -> float:
        return min(map(median, self.bare_replay.values()))


@dataclass
class StartupRow(Row):
    """Whole processes. Each dict maps an engine to a list with one entry per round."""

    milliseconds: dict[str, list[float]] = field(default_factory=dict)
    peak_mib: dict[str, list[float]] = field(default_factory=dict)
    # These two are set only in a row that measures the loading of weights.
    without_weights_ms: dict[str, list[float]] = field(default_factory=dict)
    weight_bytes: int = 0

    def time(self, engine: str) -> float:
        return median(self.milliseconds[engine]) - median(self.without_weights_ms.get(engine, [0]))

    def memory(self, engine: str) -> float:
        return median(self.peak_mib[engine])


@dataclass
class Figures:
    calls: list[CallsRow] = field(default_factory=list)
    startup: list[StartupRow] = field(default_factory=list)

    def rows(self) -> list[Row]:
        return [*self.calls, *self.startup]

    def save(self, file: Path) -> None:
        file.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @staticmethod
    def merged(files: list[Path]) -> "Figures":
        """A row in a later file replaces an earlier row with the same workload and config."""
        calls: dict[tuple[str, str], CallsRow] = {}
        startup: dict[tuple[str, str], StartupRow] = {}
        for file in files:
            try:
                saved = json.loads(file.read_text())
                for row in saved["calls"]:
                    calls[row["workload"], row["config"]] = CallsRow(**row)
                for row in saved["startup"]:
                    startup[row["workload"], row["config"]] = StartupRow(**row)
            except (OSError, ValueError, KeyError, TypeError) as error:
                raise SystemExit(f"{file} does not contain figures from --save: {error}") from None
        return Figures([*calls.values()], [*startup.values()])
