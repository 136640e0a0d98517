"""Times one workload's calls in one place, with the contestants taking turns."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from runtimes import Bare, Call, Peer, Trunnion

from . import sweep
from .figures import Calls
from .rivals import Rival


def compare(
    row: Calls,
    call: Call,
    ours: Trunnion,
    peer_folder: Path,
    rival: Rival | None,
    seconds: float,
    rounds: int,
    bare: Bare | None = None,
) -> None:
    """Fills in `row`."""
    peers: dict[Peer, list[float]] = {p: [] for p in sweep.finalists(peer_folder, call, seconds)}

    def our_turn() -> None:
        figures = ours.time(call, seconds)
        for kept, figure in zip([row.ours, row.our_p50, row.our_p99], figures, strict=True):
            kept.append(figure)

    def peers_turn(peer: Peer) -> None:
        peers[peer].append(peer.mean_us(call, seconds))

    def bare_turn(bare: Bare) -> None:
        for route, mean in bare.mean_us(call, seconds).items():
            row.bare.setdefault(route, []).append(mean)

    def play(count: int, rival: Rival | None) -> None:
        turns: list[Callable[[], None]] = [our_turn, *(partial(peers_turn, p) for p in peers)]
        if bare:
            turns.insert(0, partial(bare_turn, bare))
        if rival:
            turns.append(lambda: row.rival.append(rival.mean_us(seconds)))
        for _ in range(count):
            for turn in turns:
                turn()
            turns.reverse()
        best = min(peers, key=lambda peer: median(peers[peer]))
        row.peer, row.peer_flags = peers[best], [*best.flags]
        for loser in peers.keys() - {best}:
            del peers[loser]

    play(rounds, rival)
    if row.is_in_doubt:
        play(rounds + 1, None)
