"""Formats figures: as text while a run is in progress, and as Markdown tables for the docs."""

from collections.abc import Callable, Iterable
from statistics import median
from typing import TypeVar

from . import cases
from .figures import BASELINE, IREE, IREE_MMAP, TRUNNION, TUNED, CallsRow, Figures, Row, StartupRow

AnyRow = TypeVar("AnyRow", bound=Row)
RowsByConfig = dict[str, dict[str, CallsRow]]  # By config, and then by workload.

NAMES = cases.names()
TITLES = {
    "chain_varying": "chain, shapes never repeat",
    "decode_dynamic": "decode, dynamic cache",
    "decode_varying": "decode, shapes never repeat",
    "minilm": "MiniLM",
    "minilm_embedded": "MiniLM, weights in the module",
    "minilm_dynamic": "MiniLM, any shape",
    "minilm_dynamic_batch": "MiniLM, any shape, at 3 by 17",
    "resnet": "ResNet-18",
}
TIMES = "\N{MULTIPLICATION SIGN}"
LINE = "{:<21} {:<14} {:>10} {:>10} {:>8} {:>10} {:>10}  {}"
HEADING = LINE.format(
    "workload", "device", IREE, TRUNNION, "speed-up", "p50", "p99", "IREE's flags"
)


def title(workload: str) -> str:
    untuned = workload.removesuffix(TUNED)
    return TITLES.get(untuned, untuned) + (", tuned" if untuned != workload else "")


def format_time(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1 if value < 1000 else 0}f}"


def format_median(values: list[float]) -> str:
    return format_time(median(values))


def measured(rows: Iterable[AnyRow]) -> list[AnyRow]:
    return [row for row in rows if not row.error and not row.skipped]


def lines(row: Row) -> str:
    """The text that is printed as soon as `row` has been measured."""
    label = f"{row.workload:<21} {row.config:<14} "
    if not measured([row]):
        return label + (f"FAILED: {row.error}" if row.error else f"skipped: {row.skipped}")
    if isinstance(row, StartupRow):
        return label + _startup_line(row)
    assert isinstance(row, CallsRow)
    text = LINE.format(
        row.workload,
        row.config,
        format_median(row.iree),
        format_median(row.trunnion),
        f"{row.speedup:.2f}x",
        format_median(row.trunnion_p50),
        format_median(row.trunnion_p99),
        " ".join(row.iree_flags) or "(defaults)",
    )
    if row.baseline:
        # The range of the rounds shows how much of the change is noise.
        changes = [new / old - 1 for new, old in zip(row.trunnion, row.baseline, strict=True)]
        text += (
            f"\n    {BASELINE}: {format_median(row.baseline)}: trunnion's time is {_change(row)}"
        )
        text += f" (rounds from {min(changes):+.1%} to {max(changes):+.1%})"
    if row.bare_replay:
        times = "; ".join(f"{name} {format_median(us)}" for name, us in row.bare_replay.items())
        ratio = median(row.trunnion) / row.fastest_bare_replay
        text += f"\n    bare replay: {times}: trunnion takes {ratio:.2f}x the fastest"
    if row.other_name:
        outcome = format_median(row.other) if row.other else f"skipped: {row.other_skipped}"
        text += f"\n    {row.other_name}: {outcome}"
    if row.seed is None:
        text += "\n    checked on stored inputs: onnxruntime is not installed"
    return text


def _change(row: CallsRow) -> str:
    """Trunnion's time relative to the baseline's. A positive change is a slowdown."""
    return f"{median(row.trunnion) / median(row.baseline) - 1:+.1%}"


def _startup_line(row: StartupRow) -> str:
    if row.without_weights_ms:
        return "loading weights: " + "; ".join(
            f"{engine} {row.time(engine):.0f} ms"
            f" ({format_median(total)} minus {format_median(row.without_weights_ms[engine])})"
            for engine, total in row.milliseconds.items()
        )
    return "whole run: " + "; ".join(
        f"{engine} {row.time(engine):.0f} ms, {row.memory(engine):.0f} MiB"
        for engine in row.milliseconds
    )


def workload_order(workload: str) -> tuple[int, str]:
    """A sort key. Saved figures may have a workload that no longer exists, which sorts last."""
    return NAMES.index(workload) if workload in NAMES else len(NAMES), workload


def by_config(rows: list[CallsRow]) -> RowsByConfig:
    """Groups the measured rows: GPUs first, and then CPUs by decreasing number of cores."""

    def order(row: CallsRow) -> tuple[object, ...]:
        cores = int("0" + "".join(filter(str.isdigit, row.config)))
        return row.config.startswith("CPU"), -cores, row.config, workload_order(row.workload)

    groups: RowsByConfig = {}
    for row in sorted(measured(rows), key=order):
        groups.setdefault(row.config, {})[row.workload] = row
    return groups


def _table(
    caption: str, headings: list[str], rows: list[list[str]], text_columns: int = 1
) -> list[str]:
    """A list with one table, or none if there are no rows. Numbers follow the text columns."""
    alignment = ["---"] * text_columns + ["---:"] * (len(headings) - text_columns)
    text = "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, alignment, *rows])
    return [f"{caption}\n\n{text}"] if rows else []


def _call_tables(groups: RowsByConfig) -> list[str]:
    tables = []
    for config, rows in groups.items():
        hardware = "; ".join(dict.fromkeys(row.hardware for row in rows.values()))
        columns: dict[str, Callable[[CallsRow], str]] = {
            "workload": lambda row: title(row.workload),
            IREE: lambda row: format_median(row.iree),
            TRUNNION: lambda row: format_median(row.trunnion),
            "speed-up": lambda row: f"{row.speedup:.2f}{TIMES}",
        }
        if any(row.baseline for row in rows.values()):
            columns[BASELINE] = lambda row: format_median(row.baseline) if row.baseline else ""
            columns["change"] = lambda row: _change(row) if row.baseline else ""
        if any(row.bare_replay for row in rows.values()):
            columns["bare replay"] = lambda row: (
                format_time(row.fastest_bare_replay) if row.bare_replay else ""
            )
        cells = [[cell(row) for cell in columns.values()] for row in rows.values()]
        tables += _table(f"### {config}\n\nOn {hardware}, in microseconds:", [*columns], cells)
    return tables


def _other_engines_table(groups: RowsByConfig) -> list[str]:
    cells = []
    for config, rows in groups.items():
        for name, row in rows.items():
            if row.other:
                tuned = rows.get(name + TUNED)
                times = [format_median(row.other), format_median(row.trunnion)]
                times.append(format_median(tuned.trunnion) if tuned else "")
                cells.append([title(name), config, row.other_name, *times])
    headings = ["workload", "device", "engine", "engine's time", TRUNNION, "with tuned flags"]
    return _table("### Other engines\n\nIn microseconds:", headings, cells, 3)


def _startup_tables(rows: list[StartupRow]) -> list[str]:
    def cell(row: StartupRow, engine: str) -> str:
        if engine not in row.milliseconds:
            return ""
        memory = "" if row.without_weights_ms else f", {row.memory(engine):,.0f} MiB"
        return f"{row.time(engine):,.0f} ms{memory}"

    baseline = [BASELINE] if any(BASELINE in row.milliseconds for row in rows) else []
    run_engines = [IREE, IREE_MMAP, TRUNNION, *baseline]
    load_engines = [IREE, TRUNNION, *baseline]
    runs = []
    loads = []
    for row in rows:
        if row.without_weights_ms:
            name = f"{title(row.workload)}, {row.weight_bytes / 1e6:.0f} MB"
            loads.append([name, row.config, *(cell(row, engine) for engine in load_engines)])
        else:
            name = title(row.workload)
            runs.append([name, row.config, *(cell(row, engine) for engine in run_engines)])
    caption = "### Start-up and memory\n\nA whole run, and its peak resident memory:"
    return [
        *_table(caption, ["model", "device", *run_engines], runs, 2),
        *_table("Loading weights:", ["weights", "device", *load_engines], loads, 2),
    ]


def tables(figures: Figures) -> str:
    """All figures, in Markdown."""
    groups = by_config(figures.calls)
    parts = [*_call_tables(groups), *_startup_tables(measured(figures.startup))]
    return "\n\n".join([*parts, *_other_engines_table(groups)])
