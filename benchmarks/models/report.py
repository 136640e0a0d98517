"""The figures of a run, and their table."""

from dataclasses import dataclass, field
from statistics import geometric_mean, median

from .catalog import MODELS

TRUNNION, IREE, ONNXRUNTIME = "trunnion", "iree", "onnxruntime"
PYTORCH, EAGER, COMPILED = "pytorch", "PyTorch, eager", "torch.compile"
COLUMNS = [TRUNNION, IREE, ONNXRUNTIME, EAGER, COMPILED]


@dataclass
class Row:
    model: str
    case: str
    device: str
    threads: int = 0  # Only for the CPU.
    # By engine, each round's median time of a call, in microseconds.
    times: dict[str, list[float]] = field(default_factory=dict)
    # By engine, the largest difference from onnxruntime's results, over their largest value.
    errors: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def where(self) -> str:
        threads = f", {self.threads} thread{'s' * (self.threads != 1)}"
        return self.device + (threads if self.threads else "")

    def __str__(self) -> str:
        return f"{self.model} {self.case} ({self.where})"

    def time(self, engine: str) -> float | None:
        return median(self.times[engine]) if engine in self.times else None


def ratio(row: Row, rows: list[Row]) -> float | None:
    """The fastest other engine's time over trunnion's. Vulkan is compared with our own CUDA."""
    others = [row.time(engine) for engine in (ONNXRUNTIME, EAGER, COMPILED)]
    if row.device == "vulkan":
        cuda = (row.model, row.case, "cuda")
        others = [it.time(TRUNNION) for it in rows if (it.model, it.case, it.device) == cuda]
    ours = row.time(TRUNNION)
    theirs = min(filter(None, others), default=None)
    return theirs / ours if ours and theirs and TRUNNION not in row.failures else None


def table(rows: list[Row]) -> str:
    def cell(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    engines = [engine for engine in COLUMNS if any(engine in row.times for row in rows)]
    lines = [["model", "case", "device", *engines, "ratio", "error"]]
    lines.append(["---"] * 3 + ["---:"] * (len(engines) + 2))
    ratios: dict[str, list[float]] = {}
    for row in rows:
        times = [cell(row.time(engine), ",.0f") for engine in engines]
        value = ratio(row, rows)
        figures = [cell(value, ".2f"), cell(row.errors.get(TRUNNION), ".1e")]
        lines.append([row.model, row.case, row.where, *times, *figures])
        if value and row.device == "cpu" and MODELS[row.model].precision == "f32":
            ratios.setdefault(row.where, []).append(value)
    text = [f"| {' | '.join(line)} |" for line in lines]
    text += [
        "",
        "Times are in microseconds per call. A ratio above 1 means trunnion is faster.",
        "",
    ]
    for where, values in ratios.items():
        mean = f"geometric mean {geometric_mean(values):.2f}, lowest {min(values):.2f}"
        text.append(f"- {where}, {len(values)} rows in f32: {mean}")
    for row in rows:
        for engine, failure in row.failures.items():
            text.append(f"- {row}, {engine}: {failure.splitlines()[0][:160]}")
    return "\n".join(text)
