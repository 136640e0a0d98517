"""Times whole processes, which load a model, make one call and check its result."""

import sys
from pathlib import Path

from runtimes import Call, Trunnion, finished

from .figures import OURS, PEER, PEER_MAPPED, Starts

# A child's peak memory starts from its parent's, so a small process stands between.
WATCHER = """
import os, sys, time
start = time.perf_counter()
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ)
_, status, usage = os.wait4(child, 0)
print(1000 * (time.perf_counter() - start), usage.ru_maxrss / 1024)
sys.exit(status and f"{sys.argv[1]} ended with status {os.waitstatus_to_exitcode(status)}")
"""


def watch(command: list[str], call: Call) -> list[float]:
    """Its wall time in milliseconds, and its peak resident memory in MiB."""
    args = ["-I", "-S", "-c", WATCHER, *command, *call.checked_flags()]
    return [*map(float, finished(Path(sys.executable), *args).stdout.split()[-2:])]


def compare(
    row: Starts, call: Call, baseline: Call | None, ours: Trunnion, peer_folder: Path, rounds: int
) -> None:
    """Fills in `row`. With a `baseline` that has no weights, it is about loading them."""
    peer = str(peer_folder / "iree-run-module")
    commands = {OURS: [str(ours.program), "run"], PEER: [peer]}
    if not baseline:
        commands[PEER_MAPPED] = [peer, "--module_mode=mmap"]
    # So that the page cache and the driver's cache of kernels are as warm for one as for another.
    for runtime in OURS, PEER:
        watch(commands[runtime], call)
    turns = [*commands.items()]
    for _ in range(rounds):
        for runtime, command in turns:
            time, memory = watch(command, call)
            row.milliseconds.setdefault(runtime, []).append(time)
            row.peak_mib.setdefault(runtime, []).append(memory)
            if baseline:
                row.baseline.setdefault(runtime, []).append(watch(command, baseline)[0])
        turns.reverse()
