"""What a run measured, as it is saved, and whether that meets the goals."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

# A goal of 1x is met within 3%.
LEVEL = 1.03
# Any goal is met within 10% of a bare replay of the same kernels.
NEAR_FLOOR = 1.10
OURS, PEER, PEER_MAPPED = "trunnion", "peer", "peer, mmap"
MEMORY_SHARE = 0.7
TUNED = "_tuned"  # Ends the name of a workload's twin that was compiled with more flags.


def threshold(goal: float) -> float:
    return goal / LEVEL if goal == 1 else goal


@dataclass
class Row:
    workload: str
    place: str
    hardware: str
    seed: int | None  # None where the stored inputs had to serve.
    error: str = ""
    skipped: str = ""


@dataclass
class Calls(Row):
    """Each list has a round's mean time of a call, in microseconds."""

    goal: float | None = None
    compiler_flags: list[str] = field(default_factory=list)
    ours: list[float] = field(default_factory=list)
    our_p50: list[float] = field(default_factory=list)
    our_p99: list[float] = field(default_factory=list)
    peer: list[float] = field(default_factory=list)
    peer_flags: list[str] = field(default_factory=list)
    bare: dict[str, list[float]] = field(default_factory=dict)  # By route.
    rival: list[float] = field(default_factory=list)
    rival_name: str = ""
    rival_absence: str = ""

    @property
    def ratio(self) -> float:
        return median(self.peer) / median(self.ours)

    @property
    def floor(self) -> float:
        """The bare replay's time by its best route."""
        return min(map(median, self.bare.values()))

    @property
    def over_floor(self) -> float:
        return median(self.ours) / self.floor

    @property
    def meets_ratio(self) -> bool:
        return self.goal is not None and self.ratio >= threshold(self.goal)

    @property
    def holds(self) -> bool | None:
        is_near_floor = bool(self.bare) and self.over_floor <= NEAR_FLOOR
        return None if self.goal is None else self.meets_ratio or is_near_floor

    @property
    def is_in_doubt(self) -> bool:
        """Whether some rounds would meet the goal and others miss it."""
        worst, best = min(self.peer) / max(self.ours), max(self.peer) / min(self.ours)
        return self.goal is not None and worst < threshold(self.goal) <= best


@dataclass
class Starts(Row):
    """Whole processes, by runtime, with an entry for each round."""

    milliseconds: dict[str, list[float]] = field(default_factory=dict)
    peak_mib: dict[str, list[float]] = field(default_factory=dict)
    # In a row about weights: the times of a program that has none, and the weights' size.
    baseline: dict[str, list[float]] = field(default_factory=dict)
    weight_bytes: int = 0

    def time(self, runtime: str) -> float:
        return median(self.milliseconds[runtime]) - median(self.baseline.get(runtime, [0]))

    def memory(self, runtime: str) -> float:
        return median(self.peak_mib[runtime])

    @property
    def best_peer(self) -> str:
        return min((name for name in self.milliseconds if name != OURS), key=self.time)

    @property
    def is_fast(self) -> bool:
        return self.time(OURS) < self.time(self.best_peer) * (LEVEL if self.baseline else 1)

    @property
    def is_small(self) -> bool:
        return self.memory(OURS) <= min(MEMORY_SHARE * self.memory(PEER), self.memory(PEER_MAPPED))


@dataclass
class Figures:
    calls: list[Calls] = field(default_factory=list)
    starts: list[Starts] = field(default_factory=list)

    def save(self, file: Path) -> None:
        file.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @staticmethod
    def merged(files: list[Path]) -> "Figures":
        """A later file's row replaces an earlier one's of the same workload and place."""
        calls: dict[tuple[str, str], Calls] = {}
        starts: dict[tuple[str, str], Starts] = {}
        for file in files:
            try:
                saved = json.loads(file.read_text())
                calls |= {(row["workload"], row["place"]): Calls(**row) for row in saved["calls"]}
                starts |= {
                    (row["workload"], row["place"]): Starts(**row) for row in saved["starts"]
                }
            except (OSError, ValueError, KeyError, TypeError) as error:
                raise SystemExit(f"{file} does not hold figures from --save: {error}") from None
        return Figures([*calls.values()], [*starts.values()])
