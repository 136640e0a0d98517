"""Runs models from Hugging Face, and holds their results against those of `transformers`."""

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
from .tally import PEER, US, Tally, execute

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
class Workshop:
    """Makes each of a model's folders once."""

    folder: Path
    torch: Path
    trunnion: Path
    target: str

    def _made(self, name: str, fill: Callable[[Path], object]) -> Path:
        def write(folder: Path) -> None:
            print(f"making {name}", file=sys.stderr)
            folder.mkdir()
            fill(folder)

        recipe = [REFERENCES, PREPARE, *map(HERE.with_name, ["requirements.txt", "targets.txt"])]
        recipe += sorted((HERE.parents[1] / "crates/trunnion-compile/src").rglob("*.rs"))
        key = hashlib.sha1(b"".join(map(Path.read_bytes, recipe)) + bytes(self.torch))
        return once(self.folder / f"models-{key.hexdigest()[:20]}" / name, write)

    def _with_torch(self, *args: str | Path) -> None:
        _run_with_compiler(self.torch, "-P", *args)

    def reference(self, model: str) -> Path:
        return self._made(model, lambda folder: self._with_torch(REFERENCES, model, folder))

    def compiled(self, model: str) -> Path:
        """A folder with step.vmfb."""
        flags = toolchain.TARGETS[self.target]

        def fill(folder: Path) -> None:
            if model == GENERATOR:
                return self._with_torch(PREPARE, folder, *flags)
            source, output = self.reference(model) / "model.onnx", f"--output={folder}/step.vmfb"
            _run_with_compiler(
                self.trunnion, "compile", source, output, "--device=cpu", "--", *flags
            )

        return self._made(f"{model}.{self.target}", fill)


def text_fault(program: list[str | Path], expected: str) -> str:
    ended = execute(program)
    if ended.fault or ended.stdout == f"{expected}\n":
        return ended.fault
    return f"it wrote {ended.stdout!r}, not {expected!r}"


def main() -> int:
    parser = command.parser("models", __doc__)
    parser.add_argument("--torch", type=Path, required=True, help="a Python with transformers")
    parser.add_argument("--example", type=Path, required=True, help="the `generate` example")
    args = parser.parse_args()
    workshop = Workshop(args.folder.resolve(), args.torch, args.trunnion, args.target)
    programs = command.runners(args)
    tally = Tally(list(programs), verbose=True)
    for model in filter(re.compile(args.only).search, MODELS):
        reference, folder = workshop.reference(model), workshop.compiled(model)
        inputs, outputs = (list(np.load(reference / f"{n}.npz").values()) for n in SIDES)
        flags = [f"--module={folder}/step.vmfb", "--function=main_graph", f"--device={args.device}"]
        calls = {key: [*run, *flags] for key, run in programs.items()}
        faults = {k: tensors.fault(call, inputs, outputs, RTOL, ATOL) for k, call in calls.items()}
        tally.ran(model, faults)
        if model != GENERATOR:
            continue
        for index, case in enumerate(json.loads((reference / "texts.json").read_text())):
            peer: list[str | Path] = [sys.executable, "-P", HERE / "peer_generate.py"]
            calls = {
                US: [args.example, folder, case["prompt"], args.device],
                PEER: [*peer, folder, args.device, *map(str, case["ids"])],
            }
            faults = {key: text_fault(calls[key], case["text"]) for key in programs}
            tally.ran(f"{model}, text {index + 1}", faults)
    return tally.conclude(f"real models on {args.device}", all_must_pass=True)


if __name__ == "__main__":
    sys.exit(main())
