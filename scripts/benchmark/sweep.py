"""Finds the peer's fastest flags.

Trying every combination would take most of a run. So it starts from the flags that usually win,
and changes one thing at a time, keeping each change that helps.
"""

import contextlib
import math
from pathlib import Path

from runtimes import Call, Failure, Flags, Peer, cores

SECONDS = 0.05
# A short run is noisy, so a runner-up this close to the winner is also timed in full.
CLOSE = 1.1
# Once fewer workers are this much slower than the best, still fewer will be no faster. That does
# not hold for a short call, where one worker may win by waking no other.
HOPELESS, SHORT_US = 1.5, 1000
CACHING = "--device_allocator=caching"


def axes(device: str) -> list[list[Flags]]:
    """The choices for each thing that can change, the likeliest first."""
    if device == "cuda":
        return [
            [("--cuda_async_allocations=false",), ()],
            [(CACHING,), ()],
            [(), ("--cuda_use_streams=false",)],
            [(), ("--cuda_allow_inline_execution=true",)],
        ]
    if device == "vulkan":
        # Its caching allocator fails on Vulkan.
        return [[(), ("--vulkan_dedicated_compute_queue=false",)]]
    allocators: list[Flags] = [(CACHING,), ()]
    if device == "local-sync":
        return [allocators]
    # By default it pins a worker to each physical core. With a count, it pins none.
    counts = sorted({max(1, cores() // part) for part in (1, 2, 4, cores())}, reverse=True)
    workers: list[Flags] = [(f"--task_topology_group_count={count}",) for count in counts]
    workers.insert(1, ())
    return [workers, [("--task_worker_spin_us=1000",), ()], allocators]


def swept(folder: Path, call: Call, seconds: float) -> dict[Peer, float]:
    times: dict[Peer, float] = {}

    def time(choice: list[Flags]) -> float:
        peer = Peer(folder, sum(choice, ()))
        if peer not in times:
            times[peer] = math.inf
            # Its graph mode fails on some models.
            with contextlib.suppress(Failure):
                times[peer] = peer.mean_us(call, min(seconds, SECONDS))
        return times[peer]

    options = axes(call.device)
    best = [axis[0] for axis in options]
    for index, axis in enumerate(options):
        for position, option in enumerate(axis):
            choice = [*best[:index], option, *best[index + 1 :]]
            if time(choice) < time(best):
                best = choice
            # Only the workers' axis goes on past its second choice.
            elif position > 1 and time(best) > SHORT_US and time(choice) > HOPELESS * time(best):
                break
    time([])  # Its defaults, which one change at a time may never reach.
    return times


def finalists(folder: Path, call: Call, seconds: float) -> list[Peer]:
    """The fastest one or two choices of flags that give the right result."""
    times = {peer: time for peer, time in swept(folder, call, seconds).items() if time < math.inf}
    right: list[Peer] = []
    for peer in sorted(times, key=times.__getitem__):
        if len(right) == 2 or (right and times[peer] > CLOSE * times[right[0]]):
            break
        with contextlib.suppress(Failure):
            peer.check(call)
            right.append(peer)
    if not right:
        default = Peer(folder, ())
        default.check(call)  # Raises the reason.
        return [default]
    return right
