"""One run of the benchmark: its inputs, and its rows in order."""

import contextlib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from runtimes import Bare, Call, Failure, Trunnion, cores
from workloads.workload import Sample

from . import calls, rivals, starts
from .cases import Case, cases, obstacle
from .figures import Calls, Row, Starts
from .places import Place


@dataclass
class Session:
    ours: Trunnion
    peer_folder: Path
    folder: Path  # Of the modules and the weights.
    scratch: Path  # For this run's inputs.
    seed: int
    seconds: float
    rounds: int
    bare: Bare | None
    samples: dict[str, Sample] = field(default_factory=dict)

    def is_fresh(self, case: Case) -> bool:
        """New inputs need the reference, which the machine of a pack may lack."""
        try:
            return not case.checked_by_onnxruntime or bool(rivals.package("onnxruntime"))
        except rivals.Absent:
            return False

    def sample(self, case: Case, place: Place) -> Sample:
        workload = case.workload
        if not self.is_fresh(case):
            inputs, expected = workload.arrays(self.folder, place.target)
            return [*map(np.load, inputs)], np.load(expected)
        if workload.name not in self.samples:
            rng = np.random.default_rng([self.seed, zlib.crc32(workload.name.encode())])
            self.samples[workload.name] = workload.sample(rng)
        return self.samples[workload.name]

    def call(self, case: Case, place: Place) -> Call:
        sample = self.sample(case, place)
        workload = replace(case.workload, sample=lambda _rng: sample)
        flagfile = workload.build(self.folder, place.target, self.scratch)
        return Call(flagfile, place.device, case.varies)

    def heading(self, case: Case, place: Place) -> tuple[str, str, str, int | None]:
        seed = self.seed if self.is_fresh(case) else None
        return case.workload.name, place.label, place.hardware(), seed

    def rival(self, case: Case, place: Place, row: Calls) -> rivals.Rival | None:
        """One that gives the right result, or else the reason is put in `row`."""
        can_run = place.target == "cpu" or (place.target == "cuda" and case.in_torch)
        if case.is_tuned or not (case.graph and can_run):
            return None
        sample = self.sample(case, place)
        try:
            if place.target == "cuda" and case.in_torch:
                row.rival_name = rivals.PYTORCH
                rival = rivals.as_cuda_graph(case.in_torch, case.graph(), sample[0])
            else:
                row.rival_name = rivals.ONNXRUNTIME
                rival = rivals.in_onnxruntime(case.graph(), sample[0], place.cores or 1)
            rival.check(sample, case.workload.threshold)
        # Whatever another engine raises, the two runtimes are still worth timing.
        except Exception as reason:
            row.rival_absence = str(reason).strip()[:300]
            return None
        row.rival_name += f" ({rival.version})"
        return rival

    def time_calls(self, case: Case, place: Place) -> Calls:
        flags = [*case.workload.program.flags]
        row = Calls(*self.heading(case, place), goal=case.goal(place.device), compiler_flags=flags)
        if reason := obstacle(case):
            row.skipped = reason
            return row
        call = self.call(case, place)
        bare = self.bare if case.has_floor(place.target) else None
        with place.entered(), noting_failure(row):
            rival = self.rival(case, place, row)
            calls.compare(
                row, call, self.ours, self.peer_folder, rival, self.seconds, self.rounds, bare
            )
        return row

    def time_starts(self, case: Case, place: Place) -> Starts:
        row = Starts(*self.heading(case, place))
        baseline = None
        if case.workload.name == "decode" and case.workload.weights:
            baseline = self.call(cases(self.folder, place.target)["add"], place)
            row.weight_bytes = case.workload.weights.file(self.folder).stat().st_size
        call = self.call(case, place)
        with place.entered(), noting_failure(row):
            starts.compare(row, call, baseline, self.ours, self.peer_folder, self.rounds + 2)
        return row

    def rows(self, names: list[str], places: list[Place], parts: list[str]) -> Iterator[Row]:
        chosen = [
            (case, place)
            for place in places
            for name, case in cases(self.folder, place.target).items()
            if name in names
        ]
        for case, place in chosen if "calls" in parts else []:
            if case.timed_on is None or place.device in case.timed_on:
                yield self.time_calls(case, place)
        for case, place in chosen if "starts" in parts else []:
            if place.device in case.started_on and place.cores in (0, cores()):
                yield self.time_starts(case, place)


@contextlib.contextmanager
def noting_failure(row: Row) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        row.error = str(failure)
