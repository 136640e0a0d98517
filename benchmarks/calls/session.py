"""One run of the benchmark: generates its inputs, and measures its rows in order."""

import contextlib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from workloads.workload import Sample

from . import other_engines, startup, warm_calls
from .cases import Case, cases, reason_to_skip
from .configs import DeviceConfig
from .engines import Call, EngineError, Engines, cores
from .figures import CallsRow, Row, StartupRow
from .other_engines import OtherEngine


@dataclass
class Session:
    engines: Engines
    cache: Path  # The directory of the modules and the weights.
    scratch: Path  # The directory of this run's inputs.
    seed: int
    seconds: float
    rounds: int
    samples: dict[str, Sample] = field(default_factory=dict)

    def has_reference(self, case: Case) -> bool:
        """Whether this machine can compute the expected result for new inputs."""
        try:
            return not case.checked_by_onnxruntime or bool(other_engines.package("onnxruntime"))
        except other_engines.Unavailable:
            return False

    def sample(self, case: Case, config: DeviceConfig) -> Sample:
        """New inputs and their expected result, or stored ones if there is no reference here."""
        workload = case.workload
        if not self.has_reference(case):
            inputs, expected = workload.arrays(self.cache, config.target)
            return [*map(np.load, inputs)], np.load(expected)
        if workload.name not in self.samples:
            rng = np.random.default_rng([self.seed, zlib.crc32(workload.name.encode())])
            self.samples[workload.name] = workload.sample(rng)
        return self.samples[workload.name]

    def call(self, case: Case, config: DeviceConfig) -> Call:
        sample = self.sample(case, config)
        workload = replace(case.workload, sample=lambda _rng: sample)
        flagfile = workload.build(self.cache, config.target, self.scratch)
        return Call(flagfile, config.device, case.result_varies)

    def common_fields(self, case: Case, config: DeviceConfig) -> tuple[str, str, str, int | None]:
        """The first fields of a `Row`."""
        seed = self.seed if self.has_reference(case) else None
        return case.workload.name, config.label, config.hardware(), seed

    def other_engine(self, case: Case, config: DeviceConfig, row: CallsRow) -> OtherEngine | None:
        """PyTorch or onnxruntime, if it applies and is correct. `row` records why it failed."""
        can_run = config.target == "cpu" or (config.target == "cuda" and case.torch_model)
        if case.is_tuned or not (case.graph and can_run):
            return None
        sample = self.sample(case, config)
        try:
            if config.target == "cuda" and case.torch_model:
                row.other_name = other_engines.PYTORCH
                engine = other_engines.as_cuda_graph(case.torch_model, case.graph(), sample[0])
            else:
                row.other_name = other_engines.ONNXRUNTIME
                engine = other_engines.in_onnxruntime(case.graph(), sample[0], config.cores or 1)
            engine.check(sample, case.workload.threshold)
        # Whatever the other engine raises, trunnion and IREE's runtime are still worth timing.
        except Exception as reason:
            row.other_skipped = str(reason).strip()[:300]
            return None
        row.other_name += f" ({engine.version})"
        return engine

    def time_calls(self, case: Case, config: DeviceConfig) -> CallsRow:
        flags = [*case.workload.program.flags]
        row = CallsRow(*self.common_fields(case, config), compiler_flags=flags)
        if reason := reason_to_skip(case):
            row.skipped = reason
            return row
        call = self.call(case, config)
        engines = self.engines
        if not case.has_bare_replay(config.target):
            engines = replace(engines, bare_replay=None)
        with config.cpu_affinity(), recording_errors(row):
            other = self.other_engine(case, config, row)
            warm_calls.measure(row, call, engines, other, self.seconds, self.rounds)
        return row

    def time_startup(self, case: Case, config: DeviceConfig) -> StartupRow:
        row = StartupRow(*self.common_fields(case, config))
        without_weights = None
        if case.workload.name == "decode" and case.workload.weights:
            without_weights = self.call(cases(self.cache, config.target)["add"], config)
            row.weight_bytes = case.workload.weights.file(self.cache).stat().st_size
        call = self.call(case, config)
        with config.cpu_affinity(), recording_errors(row):
            startup.measure(row, call, without_weights, self.engines, self.rounds + 2)
        return row

    def rows(
        self, names: list[str], configs: list[DeviceConfig], parts: list[str]
    ) -> Iterator[Row]:
        selected = [
            (case, config)
            for config in configs
            for name, case in cases(self.cache, config.target).items()
            if name in names
        ]
        if "calls" in parts:
            for case, config in selected:
                if case.call_devices is None or config.device in case.call_devices:
                    yield self.time_calls(case, config)
        if "startup" in parts:
            for case, config in selected:
                if config.device in case.startup_devices and config.cores in (0, cores()):
                    yield self.time_startup(case, config)


@contextlib.contextmanager
def recording_errors(row: Row) -> Iterator[None]:
    """Stores an engine's error in `row`, so that the run continues with the next row."""
    try:
        yield
    except EngineError as error:
        row.error = str(error)
