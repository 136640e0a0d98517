"""Times repeated calls of one workload on one device, with the engines interleaved in rounds."""

from collections.abc import Callable
from functools import partial
from statistics import median

from . import sweep
from .engines import BareReplay, Call, Engines, Iree, Trunnion
from .figures import CallsRow
from .other_engines import OtherEngine


def measure(
    row: CallsRow,
    call: Call,
    engines: Engines,
    other: OtherEngine | None,
    seconds: float,
    rounds: int,
) -> None:
    """Times each engine for `seconds` in each round, and stores the figures in `row`."""
    finalists = sweep.finalists(engines.iree_dir, call, seconds)
    iree_times: dict[Iree, list[float]] = {iree: [] for iree in finalists}

    def time_bare_replay(replay: BareReplay) -> None:
        for strategy, mean in replay.mean_us(call, seconds).items():
            row.bare_replay.setdefault(strategy, []).append(mean)

    def time_trunnion() -> None:
        timing = Trunnion(engines.trunnion).time(call, seconds)
        row.trunnion.append(timing.mean_us)
        row.trunnion_p50.append(timing.median_us)
        row.trunnion_p99.append(timing.p99_us)

    def time_baseline(baseline: Trunnion) -> None:
        row.baseline.append(baseline.time(call, seconds).mean_us)

    def time_iree(iree: Iree) -> None:
        iree_times[iree].append(iree.mean_us(call, seconds))

    steps: list[Callable[[], None]] = []
    if engines.bare_replay:
        steps.append(partial(time_bare_replay, BareReplay(engines.bare_replay)))
    steps.append(time_trunnion)
    if engines.baseline:
        steps.append(partial(time_baseline, Trunnion(engines.baseline)))
    steps += [partial(time_iree, iree) for iree in finalists]
    if other:
        steps.append(lambda: row.other.append(other.mean_us(seconds)))

    for _ in range(rounds):
        for step in steps:
            step()
        # Alternating the order keeps a drift in the machine's speed from favouring one engine.
        steps.reverse()
    fastest = min(finalists, key=lambda iree: median(iree_times[iree]))
    row.iree = iree_times[fastest]
    row.iree_flags = [*fastest.flags]
