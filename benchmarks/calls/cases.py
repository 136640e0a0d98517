"""The cases that the benchmark times: the tests' workloads, and some that only it uses."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from workloads import WORKLOADS, decode, minilm, synthetic
from workloads.workload import Array, Program, Sample, Weights, Workload, once

from . import dynamic, graphs, other_engines, resnet
from .configs import cpu_has
from .figures import TUNED

if TYPE_CHECKING:
    from onnx import ModelProto

DATA_TILING = "--iree-opt-data-tiling"
AVX512 = "--iree-llvmcpu-target-cpu=x86-64-v4"
TILE_AND_FUSE = "--iree-codegen-llvmgpu-test-tile-and-fuse-vectorize"
# Compiler flags that produce faster kernels, by target and workload. Each entry adds NAME_tuned.
TUNING: dict[str, dict[str, tuple[str, ...]]] = {
    "cpu": {"decode": (DATA_TILING, AVX512), "minilm": (DATA_TILING, AVX512)},
    "cuda": {"minilm": (TILE_AND_FUSE,)},
}
# Without these flags a call takes a second, which would not be a realistic use.
RESNET_ON_CPU = ("--iree-global-opt-use-im2col-for-convs", DATA_TILING)


@dataclass(frozen=True)
class Case:
    workload: Workload
    # Returns the path of the same model in ONNX form, and creates that file if it is missing.
    graph: Callable[[], Path] | None = None
    # A tuned case is not timed in other engines, since they ignore IREE's compiler flags.
    is_tuned: bool = False
    torch_model: other_engines.TorchModel | None = None
    checked_by_onnxruntime: bool = False
    result_varies: bool = False  # Whether only the first call returns the expected result.
    # The devices on which warm calls are timed. None means all devices.
    call_devices: tuple[str, ...] | None = None
    # The devices on which whole runs are timed.
    startup_devices: tuple[str, ...] = ()

    def has_bare_replay(self, target: str) -> bool:
        """Whether kernels dominate a call, so that their bare replay is a useful lower bound."""
        if target == "cuda":
            return self.workload.name in ("chain", "decode")
        return target == "cpu" and bool(self.workload.weights) and not self.result_varies


def reason_to_skip(case: Case) -> str | None:
    """Why this machine cannot run the case, or None if it can."""
    needs_avx512 = AVX512 in case.workload.program.flags
    return "this CPU lacks AVX-512" if needs_avx512 and not cpu_has("avx512vl") else None


def _versioned(name: str, *texts: str) -> str:
    """Appends a hash of `texts`. The cache directory's hash covers only the tests' workloads."""
    return f"{name}-{hashlib.sha256(repr(texts).encode()).hexdigest()[:8]}"


def _program(name: str, source: str) -> Program:
    return Program(_versioned(name, source), lambda file, _target: file.write_text(source))


def _graph(
    weights: Weights, directory: Path, make: Callable[[Path], "ModelProto"], recipe: str
) -> Callable[[], Path]:
    def write(file: Path) -> None:
        file.write_bytes(make(weights.file(directory)).SerializeToString())

    def graph() -> Path:
        weights.file(directory)
        return once(directory / f"{_versioned(Path(weights.name).stem, recipe)}.onnx", write)

    return graph


def _sample(
    graph: Callable[[], Path], draw: Callable[[Generator], list[Array]], rng: Generator
) -> Sample:
    inputs = draw(rng)
    return inputs, other_engines.onnxruntime_call(graph(), inputs, threads=0)()


def _synthetic_cases() -> list[Case]:
    name = "chain_varying"
    program = _program(name, dynamic.varying_chain_source())
    varying = Workload(name, program, dynamic.varying_chain_sample)
    return [*map(Case, synthetic.WORKLOADS), Case(varying)]


def _decode_cases(directory: Path) -> list[Case]:
    weights = decode.WORKLOAD.weights
    assert weights
    sample = partial(dynamic.decode_sample, partial(weights.file, directory))
    fixed = replace(decode.WORKLOAD, sample=partial(sample, False))

    def variant(name: str, source: str) -> Workload:
        return replace(fixed, name=name, program=_program(name, source))

    graph = _graph(weights, directory, graphs.decode_graph, Path(graphs.__file__).read_text())
    any_length = variant("decode_dynamic", dynamic.decode_source())
    varying = variant("decode_varying", dynamic.varying_decode_source())
    return [
        Case(fixed, graph, torch_model=other_engines.decode_in_torch, startup_devices=("cuda",)),
        Case(replace(any_length, sample=partial(sample, True))),
        # On the CPU its kernels would hide the cost of a new shape.
        Case(varying, result_varies=True, call_devices=("cuda",)),
    ]


def _minilm_cases(directory: Path, load: minilm.Load) -> list[Case]:
    fixed, embedded, any_shape, batch = minilm.workloads(load)
    assert fixed.weights
    recipe = Path(graphs.__file__).read_text()
    graph = _graph(
        fixed.weights, directory, lambda file: graphs.with_external_weights(load(), file), recipe
    )

    def case(workload: Workload, lengths: list[int]) -> Case:
        sample = partial(_sample, graph, lambda rng: [*minilm.sentences(lengths, rng).values()])
        return Case(replace(workload, sample=sample), checked_by_onnxruntime=True)

    one_sentence = [minilm.TOKENS]
    startup_devices = ("cuda", "local-task")
    return [
        replace(
            case(fixed, one_sentence),
            graph=graph,
            torch_model=other_engines.minilm_in_torch,
            startup_devices=startup_devices,
        ),
        replace(case(embedded, one_sentence), call_devices=(), startup_devices=startup_devices),
        case(any_shape, one_sentence),
        replace(case(batch, [17, 5, 12]), call_devices=("cuda", "vulkan")),
    ]


def _resnet_case(directory: Path, target: str) -> Case:
    recipe = Path(resnet.__file__).read_text()
    weights = Weights(f"{_versioned('resnet', recipe)}.safetensors", resnet.write_weights)
    graph = _graph(weights, directory, resnet.graph, Path(graphs.__file__).read_text())
    sample = partial(_sample, graph, lambda rng: [rng.standard_normal(resnet.IMAGE, np.float32)])
    flags = RESNET_ON_CPU if target == "cpu" else ()
    program = Program(_versioned("resnet", recipe, *flags), resnet.write_source, flags=flags)
    workload = Workload("resnet", program, sample, weights, 1e-3)
    return Case(workload, graph, checked_by_onnxruntime=True)


def _tuned(case: Case, flags: tuple[str, ...]) -> Case:
    workload = case.workload
    program = workload.program
    name = workload.name + TUNED
    program = replace(program, name=_versioned(name, program.name, *flags), flags=flags)
    tuned = replace(workload, name=name, program=program)
    return replace(case, workload=tuned, is_tuned=True, startup_devices=())


def cases(directory: Path, target: str, load: minilm.Load = minilm.published) -> dict[str, Case]:
    """The cases for `target`, by name. This builds nothing."""
    plain = [*_synthetic_cases(), *_decode_cases(directory), *_minilm_cases(directory, load)]
    plain.append(_resnet_case(directory, target))
    if target not in TUNING:
        plain = [c for c in plain if c.workload.name in WORKLOADS and c.call_devices != ()]
    found = {}
    for case in plain:
        found[case.workload.name] = case
        if flags := TUNING.get(target, {}).get(case.workload.name):
            tuned = _tuned(case, flags)
            found[tuned.workload.name] = tuned
    return found


def names() -> list[str]:
    return list({name: None for target in TUNING for name in cases(Path(), target)})


def select(text: str) -> list[str]:
    """Parses a comma-separated list of workload names, and exits if one is unknown."""
    known = names()
    chosen = [name.strip() for name in text.split(",")]
    if unknown := [name for name in chosen if name not in known]:
        raise SystemExit(f"unknown workload {unknown[0]}; the workloads are {', '.join(known)}")
    return chosen
