"""Times whole processes, each of which loads a model, makes one call and checks the result."""

import sys
from pathlib import Path

from .engines import Call, Engines, run_program
from .figures import BASELINE, IREE, IREE_MMAP, TRUNNION, StartupRow

# A child's peak memory starts at its parent's, so the engine is started from this small process.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ)
_, status, usage = os.wait4(child, 0)
print(1000 * (time.perf_counter() - start), usage.ru_maxrss / 1024)
sys.exit(status and f"{sys.argv[1]} ended with status {os.waitstatus_to_exitcode(status)}")
"""


def run_once(command: list[str], call: Call) -> list[float]:
    """Returns the process's wall time in milliseconds, and its peak resident memory in MiB."""
    args = ["-I", "-S", "-c", LAUNCHER, *command, *call.checked_flags()]
    return [*map(float, run_program(Path(sys.executable), *args).stdout.split()[-2:])]


def measure(
    row: StartupRow, call: Call, without_weights: Call | None, engines: Engines, rounds: int
) -> None:
    """Runs each engine once in each round, and stores the figures in `row`.

    To measure only the time to load weights, pass a call of a program that has none as
    `without_weights`. The row subtracts that program's time.
    """
    iree = str(engines.iree_dir / "iree-run-module")
    commands = {TRUNNION: [str(engines.trunnion), "run"]}
    if engines.baseline:
        commands[BASELINE] = [str(engines.baseline), "run"]
    commands[IREE] = [iree]
    # An untimed run warms the page cache and the driver's kernel cache for every engine alike.
    for command in commands.values():
        run_once(command, call)
    if not without_weights:
        commands[IREE_MMAP] = [iree, "--module_mode=mmap"]
    order = [*commands.items()]
    for _ in range(rounds):
        for engine, command in order:
            time, memory = run_once(command, call)
            row.milliseconds.setdefault(engine, []).append(time)
            row.peak_mib.setdefault(engine, []).append(memory)
            if without_weights:
                time, _ = run_once(command, without_weights)
                row.without_weights_ms.setdefault(engine, []).append(time)
        order.reverse()
