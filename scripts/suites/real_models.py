"""Runs models from Hugging Face, and compares their results with those of `transformers`."""

import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import toolchain
from workloads.workload import once

from . import command, tensors
from .tally import IREE, TRUNNION, Tally, execute

HERE = Path(__file__).parent
REFERENCES = HERE / "references.py"
PREPARE = HERE.parents[1] / "crates/trunnion/examples/generate/prepare.py"

MODELS = ["resnet-50", "whisper-tiny", "distilgpt2"]
GENERATOR = "distilgpt2"
RTOL = ATOL = 1e-3
SIDES = "inputs", "outputs"


def _run_with_compiler(*words: str | Path) -> None:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(words, check=True, env=os.environ | {"PATH": path})


@dataclass(frozen=True)
class ModelCache:
    """Builds and caches each model's reference results and compiled module."""

    directory: Path
    torch: Path
    trunnion: Path
    target: str

    def _cached(self, name: str, fill: Callable[[Path], object]) -> Path:
        def write(directory: Path) -> None:
            print(f"making {name}", file=sys.stderr)
            directory.mkdir()
            fill(directory)

        recipe = [REFERENCES, PREPARE, PREPARE.with_name("decoder.py")]
        recipe += map(HERE.with_name, ["requirements.txt", "targets.txt"])
        recipe += sorted((HERE.parents[1] / "crates/trunnion-compile/src").rglob("*.rs"))
        key = hashlib.sha1(b"".join(map(Path.read_bytes, recipe)) + bytes(self.torch))
        return once(self.directory / f"models-{key.hexdigest()[:20]}" / name, write)

    def reference(self, model: str) -> Path:
        program = self.torch, "-P", REFERENCES
        return self._cached(model, lambda directory: _run_with_compiler(*program, model, directory))

    def compiled(self, model: str) -> Path:
        """Returns a directory that contains the compiled model as step.vmfb."""
        flags = toolchain.TARGETS[self.target]

        def fill(directory: Path) -> None:
            if model == GENERATOR:
                return _run_with_compiler(self.torch, PREPARE, directory, *flags)
            source, output = self.reference(model) / "model.onnx", f"--output={directory}/step.vmfb"
            _run_with_compiler(
                self.trunnion, "compile", source, output, "--device=cpu", "--", *flags
            )

        return self._cached(f"{model}.{self.target}", fill)


def text_fault(program: list[str | Path], expected: str) -> str:
    outcome = execute(program)
    if outcome.fault or outcome.stdout == f"{expected}\n":
        return outcome.fault
    return f"the program wrote {outcome.stdout!r}, not {expected!r}"


def main() -> int:
    parser = command.parser("models", __doc__)
    parser.add_argument("--torch", type=Path, required=True, help="a Python with transformers")
    parser.add_argument("--example", type=Path, required=True, help="the `generate` example")
    args = parser.parse_args()
    cache = ModelCache(args.cache.resolve(), args.torch, args.trunnion, args.target)
    programs = command.runners(args)
    tally = Tally(list(programs), verbose=True)
    for model in filter(re.compile(args.only).search, MODELS):
        reference, directory = cache.reference(model), cache.compiled(model)
        inputs, outputs = (list(np.load(reference / f"{n}.npz").values()) for n in SIDES)
        flags = [
            f"--module={directory}/step.vmfb",
            "--function=main_graph",
            f"--device={args.device}",
        ]
        calls = {key: [*run, *flags] for key, run in programs.items()}
        faults = {k: tensors.fault(call, inputs, outputs, RTOL, ATOL) for k, call in calls.items()}
        tally.ran(model, faults)
        if model != GENERATOR:
            continue
        for index, case in enumerate(json.loads((reference / "texts.json").read_text())):
            iree: list[str | Path] = [sys.executable, "-P", HERE / "iree_generate.py"]
            calls = {
                TRUNNION: [args.example, directory, case["prompt"], args.device],
                IREE: [*iree, directory, args.device, *map(str, case["ids"])],
            }
            faults = {key: text_fault(calls[key], case["text"]) for key in programs}
            tally.ran(f"{model}, text {index + 1}", faults)
    return tally.print_summary(f"real models on {args.device}", all_must_pass=True)


if __name__ == "__main__":
    sys.exit(main())
