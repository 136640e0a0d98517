"""Finds the flags with which IREE's runtime is fastest.

Trying every combination would take most of a run. So the sweep starts from the flags that usually
win, changes one setting at a time, and keeps each change that helps.
"""

import contextlib
import math
from pathlib import Path

from .engines import Call, EngineError, Flags, Iree, cores

SECONDS = 0.05
# A short run is noisy, so a runner-up this close to the winner is also timed in full.
CLOSE_RATIO = 1.1
# Once a worker count is this many times slower than the best, lower counts will be no faster. The
# exception is a call shorter than SHORT_US, where one worker may win because it wakes no other.
CUTOFF_RATIO, SHORT_US = 1.5, 1000
CACHING = "--device_allocator=caching"


def axes(device: str) -> list[list[Flags]]:
    """The choices for each setting, with the likeliest winner first."""
    if device == "cuda":
        return [
            [("--cuda_async_allocations=false",), ()],
            [(CACHING,), ()],
            [(), ("--cuda_use_streams=false",)],
            [(), ("--cuda_allow_inline_execution=true",)],
        ]
    if device == "vulkan":
        # IREE's caching allocator fails on Vulkan.
        return [[(), ("--vulkan_dedicated_compute_queue=false",)]]
    allocators: list[Flags] = [(CACHING,), ()]
    if device == "local-sync":
        return [allocators]
    # By default IREE pins a worker to each physical core. Given a count, it pins no workers.
    counts = sorted({max(1, cores() // part) for part in (1, 2, 4, cores())}, reverse=True)
    workers: list[Flags] = [(f"--task_topology_group_count={count}",) for count in counts]
    workers.insert(1, ())
    return [workers, [("--task_worker_spin_us=1000",), ()], allocators]


def sweep(directory: Path, call: Call, seconds: float) -> dict[Iree, float]:
    times: dict[Iree, float] = {}

    def time(choice: list[Flags]) -> float:
        iree = Iree(directory, sum(choice, ()))
        if iree not in times:
            times[iree] = math.inf
            # IREE's CUDA graph mode fails on some models.
            with contextlib.suppress(EngineError):
                times[iree] = iree.mean_us(call, min(seconds, SECONDS))
        return times[iree]

    options = axes(call.device)
    best = [axis[0] for axis in options]
    for index, axis in enumerate(options):
        for position, option in enumerate(axis):
            choice = [*best[:index], option, *best[index + 1 :]]
            if time(choice) < time(best):
                best = choice
            # Only the worker count has more than two choices.
            elif (
                position > 1 and time(best) > SHORT_US and time(choice) > CUTOFF_RATIO * time(best)
            ):
                break
    time([])  # IREE's defaults, which changing one setting at a time may never reach.
    return times


def finalists(directory: Path, call: Call, seconds: float) -> list[Iree]:
    """The fastest one or two choices of flags that compute the expected result."""
    times = {
        iree: time for iree, time in sweep(directory, call, seconds).items() if time < math.inf
    }
    correct: list[Iree] = []
    for iree in sorted(times, key=times.__getitem__):
        if len(correct) == 2 or (correct and times[iree] > CLOSE_RATIO * times[correct[0]]):
            break
        with contextlib.suppress(EngineError):
            iree.check(call)
            correct.append(iree)
    if not correct:
        default = Iree(directory, ())
        default.check(call)  # Raises the error, if the defaults fail too.
        return [default]
    return correct
