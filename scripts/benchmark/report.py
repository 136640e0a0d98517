"""Figures as text: a line for each row as it is measured, and the tables of the manual."""

from collections.abc import Callable, Iterable
from statistics import median
from typing import TypeVar

from . import cases
from .figures import OURS, PEER, PEER_MAPPED, TUNED, Calls, Figures, Row, Starts

AnyRow = TypeVar("AnyRow", bound=Row)

NAMES = cases.names()
TITLES = {
    "chain_restless": "chain, shapes never repeat",
    "decode_dynamic": "decode, dynamic cache",
    "decode_restless": "decode, shapes never repeat",
    "minilm": "MiniLM",
    "minilm_embedded": "MiniLM, weights in the module",
    "minilm_dynamic": "MiniLM, any shape",
    "minilm_dynamic_batch": "MiniLM, any shape, at 3 by 17",
    "resnet": "ResNet-18",
}
TIMES = "\N{MULTIPLICATION SIGN}"
LINE = "{:<21} {:<14} {:>10} {:>10} {:>7} {:>5} {:<6} {:>10} {:>10}  {}"
HEADINGS = ["workload", "place", "peer", "trunnion", "ratio", "goal", "", "p50", "p99"]
HEADING = LINE.format(*HEADINGS, "the peer's flags")


def title(workload: str) -> str:
    plain = workload.removesuffix(TUNED)
    return TITLES.get(plain, plain) + (", tuned" if plain != workload else "")


def figure(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1 if value < 1000 else 0}f}"


def middle(values: list[float]) -> str:
    return figure(median(values))


def verdict(holds: bool | None) -> str:
    return {True: "holds", False: "misses", None: ""}[holds]


def measured(rows: Iterable[AnyRow]) -> list[AnyRow]:
    return [row for row in rows if not row.error and not row.skipped]


def lines(row: Row) -> str:
    start = f"{row.workload:<21} {row.place:<14} "
    if not measured([row]):
        return start + (f"FAILED: {row.error}" if row.error else f"skipped: {row.skipped}")
    if isinstance(row, Starts):
        return start + _start_line(row)
    assert isinstance(row, Calls)
    text = LINE.format(
        *(row.workload, row.place, middle(row.peer), middle(row.ours), f"{row.ratio:.2f}x"),
        *(f"{row.goal:g}x" if row.goal else "", verdict(row.holds)),
        *(middle(row.our_p50), middle(row.our_p99), " ".join(row.peer_flags) or "(defaults)"),
    )
    if row.bare:
        routes = "; ".join(f"{route} {middle(means)}" for route, means in row.bare.items())
        text += f"\n    bare replay: {routes}: trunnion takes {row.over_floor:.2f}x the best"
    if row.rival_name:
        outcome = middle(row.rival) if row.rival else f"skipped: {row.rival_absence}"
        text += f"\n    {row.rival_name}: {outcome}"
    if row.seed is None:
        text += "\n    checked on stored inputs: onnxruntime is not installed"
    return text


def _start_line(row: Starts) -> str:
    if row.baseline:
        times = "; ".join(
            f"{name} {row.time(name):.0f} ms ({middle(whole)} less {middle(row.baseline[name])})"
            for name, whole in row.milliseconds.items()
        )
        return f"its weights: {times}: {verdict(row.is_fast)}"
    runs = "; ".join(
        f"{name} {row.time(name):.0f} ms, {row.memory(name):.0f} MiB" for name in row.milliseconds
    )
    return f"a whole run: {runs}: time {verdict(row.is_fast)}, memory {verdict(row.is_small)}"


def summary(figures: Figures) -> str:
    goals = {f"{r.workload} ({r.place})": r.holds for r in measured(figures.calls) if r.goal}
    for row in measured(figures.starts):
        goals[f"{row.workload}'s start ({row.place})"] = row.is_fast
        if not row.baseline:
            goals[f"{row.workload}'s memory ({row.place})"] = row.is_small
    missed = [name for name, holds in goals.items() if not holds]
    text = f"{len(goals) - len(missed)} of {len(goals)} goals hold."
    rows: list[Row] = [*figures.calls, *figures.starts]
    failed = [f"{row.workload} ({row.place})" for row in rows if row.error]
    for word, names in {"Missed": missed, "FAILED": failed}.items():
        text += f"\n{word}: {', '.join(names)}" if names else ""
    return text


def rank(workload: str) -> tuple[int, str]:
    """Saved figures may have a workload that is gone."""
    return NAMES.index(workload) if workload in NAMES else len(NAMES), workload


def by_place(rows: list[Calls]) -> dict[str, dict[str, Calls]]:
    """GPUs first, and then the most cores, however the runs were split."""

    def order(row: Calls) -> tuple[object, ...]:
        cores = int("0" + "".join(filter(str.isdigit, row.place)))
        return row.place.startswith("CPU"), -cores, row.place, rank(row.workload)

    places: dict[str, dict[str, Calls]] = {}
    for row in sorted(measured(rows), key=order):
        places.setdefault(row.place, {})[row.workload] = row
    return places


def _table(caption: str, headings: list[str], rows: list[list[str]], names: int = 1) -> list[str]:
    """The first `names` columns are words. With no rows there is no table."""
    rule = ["---"] * names + ["---:"] * (len(headings) - names)
    text = "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, rule, *rows])
    return [f"{caption}\n\n{text}"] if rows else []


def _ratio(row: Calls) -> str:
    return f"{row.ratio:.2f}{TIMES}"


def _goal(row: Calls) -> str:
    how = " by the floor" if row.holds and not row.meets_ratio else ""
    return f"{row.goal:g}{TIMES}, {verdict(row.holds)}{how}" if row.goal else ""


def _floor(row: Calls) -> str:
    return figure(row.floor) if row.bare else ""


def _call_tables(places: dict[str, dict[str, Calls]]) -> list[str]:
    tables = []
    for place, rows in places.items():
        hardware = "; ".join({row.hardware: None for row in rows.values()})
        columns: dict[str, Callable[[Calls], str]] = {
            "workload": lambda row: title(row.workload),
            PEER: lambda row: middle(row.peer),
            OURS: lambda row: middle(row.ours),
            "ratio": _ratio,
            **({"bare replay": _floor} if any(row.bare for row in rows.values()) else {}),
            "goal": _goal,
        }
        cells = [[cell(row) for cell in columns.values()] for row in rows.values()]
        tables += _table(f"### {place}\n\nOn {hardware}, in microseconds:", [*columns], cells)
    return tables


def _rival_table(places: dict[str, dict[str, Calls]]) -> list[str]:
    cells = []
    for place, rows in places.items():
        for name, row in rows.items():
            tuned = rows.get(name + TUNED)
            if row.rival:
                ours = [middle(row.ours), middle(tuned.ours) if tuned else ""]
                cells.append([title(name), place, row.rival_name, middle(row.rival), *ours])
    headings = ["workload", "place", "engine", "its time", OURS, "with tuned flags"]
    return _table("### Beside other engines\n\nIn microseconds:", headings, cells, 3)


def _start_tables(rows: list[Starts]) -> list[str]:
    runtimes = [PEER, PEER_MAPPED, OURS]
    runs = [
        [
            *(title(row.workload), row.place),
            *(f"{row.time(name):,.0f} ms, {row.memory(name):,.0f} MiB" for name in runtimes),
            *(verdict(row.is_fast), verdict(row.is_small)),
        ]
        for row in rows
        if not row.baseline
    ]
    loads = [
        [
            *(f"{title(row.workload)}, {row.weight_bytes / 1e6:.0f} MB", row.place),
            *(f"{row.time(name):,.0f} ms" for name in (PEER, OURS)),
            verdict(row.is_fast),
        ]
        for row in rows
        if row.baseline
    ]
    goals = ["goal for time", "goal for memory"]
    caption = "### Start-up and memory\n\nA whole run, and its peak resident memory:"
    return [
        *_table(caption, ["model", "place", *runtimes, *goals], runs, 2),
        *_table("Loading weights:", ["weights", "place", PEER, OURS, "goal"], loads, 2),
    ]


def tables(figures: Figures) -> str:
    """In Markdown."""
    places = by_place(figures.calls)
    parts = [*_call_tables(places), *_start_tables(measured(figures.starts))]
    return "\n\n".join([*parts, *_rival_table(places)])
