"""What the benchmark times: the tests' workloads and its own, each with its goals."""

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

from . import dynamic, graphs, resnet, rivals
from .figures import TUNED
from .places import cpu_has

if TYPE_CHECKING:
    from onnx import ModelProto

# The peer's time over trunnion's, at least, on each of GOAL_DEVICES. For the rest it is 1.
GOAL_DEVICES = ("cuda", "local-task", "local-sync")
GOALS = {
    "add": (3, 2, 1.2),
    "chain": (5.5, 2, 2),
    "fan": (5, 2, 1.5),
    "decode": (2.2, 1.1, 1),
    "decode_dynamic": (1.8, 1.1, 1),
    "minilm": (1.2, 1, 1),
}

DATA_TILING = "--iree-opt-data-tiling"
AVX512 = "--iree-llvmcpu-target-cpu=x86-64-v4"
TILE_AND_FUSE = "--iree-codegen-llvmgpu-test-tile-and-fuse-vectorize"
# The compiler's flags that give faster kernels, by target. Each makes a workload NAME_tuned.
TUNING: dict[str, dict[str, tuple[str, ...]]] = {
    "cpu": {"decode": (DATA_TILING, AVX512), "minilm": (DATA_TILING, AVX512)},
    "cuda": {"minilm": (TILE_AND_FUSE,)},
}
# Without these a call takes a second, and nobody would run it so.
RESNET_ON_CPU = ("--iree-global-opt-use-im2col-for-convs", DATA_TILING)


@dataclass(frozen=True)
class Case:
    workload: Workload
    graph: Callable[[], Path] | None = None  # Gives the same model as ONNX, making it if need be.
    is_tuned: bool = False  # Such a twin has no goals and no rivals of its own.
    in_torch: rivals.InTorch | None = None
    checked_by_onnxruntime: bool = False
    varies: bool = False
    # The devices on which its calls are timed, where not all.
    timed_on: tuple[str, ...] | None = None
    started_on: tuple[str, ...] = ()

    def goal(self, device: str) -> float | None:
        if self.is_tuned:
            return None
        goals = GOALS.get(self.workload.name, (1, 1, 1))
        return dict(zip(GOAL_DEVICES, goals, strict=True)).get(device)

    def has_floor(self, target: str) -> bool:
        """Whether its kernels take so much of a call that their bare replay can decide its goal."""
        if target == "cuda":
            return self.workload.name in ("chain", "decode")
        return target == "cpu" and bool(self.workload.weights) and not self.varies


def obstacle(case: Case) -> str | None:
    """Why this machine cannot run it, if it cannot."""
    needs_avx512 = AVX512 in case.workload.program.flags
    return "this CPU lacks AVX-512" if needs_avx512 and not cpu_has("avx512vl") else None


def _versioned(name: str, *texts: str) -> str:
    """The folder's name follows only the tests' workloads, so a file's name follows the rest."""
    return f"{name}-{hashlib.sha256(repr(texts).encode()).hexdigest()[:8]}"


def _program(name: str, source: str) -> Program:
    return Program(_versioned(name, source), lambda file, _target: file.write_text(source))


def _graph(
    weights: Weights, folder: Path, make: Callable[[Path], "ModelProto"], recipe: str
) -> Callable[[], Path]:
    def write(file: Path) -> None:
        file.write_bytes(make(weights.file(folder)).SerializeToString())

    def graph() -> Path:
        weights.file(folder)
        return once(folder / f"{_versioned(Path(weights.name).stem, recipe)}.onnx", write)

    return graph


def _sample(
    graph: Callable[[], Path], draw: Callable[[Generator], list[Array]], rng: Generator
) -> Sample:
    inputs = draw(rng)
    return inputs, rivals.onnxruntime_call(graph(), inputs, threads=0)()


def _synthetic_cases() -> list[Case]:
    name = "chain_restless"
    program = _program(name, dynamic.restless_chain_source())
    restless = Workload(name, program, dynamic.restless_chain_sample)
    return [*map(Case, synthetic.WORKLOADS), Case(restless)]


def _decode_cases(folder: Path) -> list[Case]:
    weights = decode.WORKLOAD.weights
    assert weights
    sample = partial(dynamic.decode_sample, partial(weights.file, folder))
    fixed = replace(decode.WORKLOAD, sample=partial(sample, False))

    def variant(name: str, source: str) -> Workload:
        return replace(fixed, name=name, program=_program(name, source))

    graph = _graph(weights, folder, graphs.decode_graph, Path(graphs.__file__).read_text())
    any_length = variant("decode_dynamic", dynamic.decode_source())
    restless = variant("decode_restless", dynamic.restless_decode_source())
    return [
        Case(fixed, graph, in_torch=rivals.decode_in_torch, started_on=("cuda",)),
        Case(replace(any_length, sample=partial(sample, True))),
        # On the CPU its kernels would hide the cost of a new shape.
        Case(restless, varies=True, timed_on=("cuda",)),
    ]


def _minilm_cases(folder: Path, load: minilm.Load) -> list[Case]:
    fixed, embedded, any_shape, batch = minilm.workloads(load)
    assert fixed.weights
    recipe = Path(graphs.__file__).read_text()
    graph = _graph(fixed.weights, folder, lambda file: graphs.hollowed(load(), file), recipe)

    def case(workload: Workload, lengths: list[int]) -> Case:
        sample = partial(_sample, graph, lambda rng: [*minilm.sentences(lengths, rng).values()])
        return Case(replace(workload, sample=sample), checked_by_onnxruntime=True)

    one, started_on = [minilm.TOKENS], ("cuda", "local-task")
    return [
        replace(
            case(fixed, one), graph=graph, in_torch=rivals.minilm_in_torch, started_on=started_on
        ),
        replace(case(embedded, one), timed_on=(), started_on=started_on),
        case(any_shape, one),
        replace(case(batch, [17, 5, 12]), timed_on=("cuda", "vulkan")),
    ]


def _resnet_case(folder: Path, target: str) -> Case:
    recipe = Path(resnet.__file__).read_text()
    weights = Weights(f"{_versioned('resnet', recipe)}.safetensors", resnet.write_weights)
    graph = _graph(weights, folder, resnet.graph, Path(graphs.__file__).read_text())
    sample = partial(_sample, graph, lambda rng: [rng.standard_normal(resnet.IMAGE, np.float32)])
    flags = RESNET_ON_CPU if target == "cpu" else ()
    program = Program(_versioned("resnet", recipe, *flags), resnet.write_source, flags=flags)
    workload = Workload("resnet", program, sample, weights, 1e-3)
    return Case(workload, graph, checked_by_onnxruntime=True)


def _tuned(case: Case, flags: tuple[str, ...]) -> Case:
    workload, program = case.workload, case.workload.program
    name = workload.name + TUNED
    program = replace(program, name=_versioned(name, program.name, *flags), flags=flags)
    tuned = replace(workload, name=name, program=program)
    return replace(case, workload=tuned, is_tuned=True, started_on=())


def cases(folder: Path, target: str, load: minilm.Load = minilm.published) -> dict[str, Case]:
    """Those that `target` has, by name. Nothing is built yet."""
    plain = [*_synthetic_cases(), *_decode_cases(folder), *_minilm_cases(folder, load)]
    plain.append(_resnet_case(folder, target))
    if target not in TUNING:
        plain = [c for c in plain if c.workload.name in WORKLOADS and c.timed_on != ()]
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
    """The names in a comma-separated list."""
    known, chosen = names(), [name.strip() for name in text.split(",")]
    if unknown := [name for name in chosen if name not in known]:
        raise SystemExit(f"no workload {unknown[0]}; there are {', '.join(known)}")
    return chosen
