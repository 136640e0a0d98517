"""Times a warm `InferenceSession` against onnxruntime's, and its small call against the CLI's."""

import argparse
import importlib
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

import cargo
from python_calls import check, compare

MODELS = {
    "MiniLM": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "MiniLM in int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "a Piper voice": (
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    ),
}
SUM = """<ir_version: 9, opset_import: ["" : 17]>
main (float[n, 4] a, float[n, 4] b, float[n, 4] c) => (float[n, 4] y) { y = Sum (a, b, c) }"""
CREATE = """
import sys, time, {engine} as engine
start = time.perf_counter()
session = engine.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
print(1e3 * (time.perf_counter() - start))
"""
ROUNDS = 7


def creation_times(model: str | Path, directory: Path) -> list[float]:
    """Each engine's median, in new processes, after a round that fills the caches."""

    def create(engine: str) -> float:
        command = [sys.executable, "-c", CREATE.format(engine=engine), str(model)]
        return float(subprocess.check_output(command, cwd=directory))

    rounds = [(create("trunnion"), create("onnxruntime")) for _ in range(1 + ROUNDS)][1:]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def print_calls(path: Path, program: Path) -> None:
    trunnion = importlib.import_module("trunnion")
    model = trunnion.load(path, "cpu")
    session = trunnion.InferenceSession(path, providers=["CPUExecutionProvider"])
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    feed = {"a": x, "b": x, "c": x}
    check(session.run(None, feed)[0], 3 * x)
    named, run = compare(lambda: model(**feed).numpy(), lambda: session.run(None, feed)[0])
    flags = ["--device=cpu", "--json", *["--input=2x4xf32=1"] * 3]
    rust = json.loads(subprocess.check_output([str(program), "bench", str(path), *flags]))
    print("| a small call, through | µs |\n| --- | ---: |")
    print(f"| Rust | {rust['median_us']:.1f} |")
    print(f"| `model(...)`, with numpy in and out | {named:.1f} |")
    print(f"| `InferenceSession.run` | {run:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask bench session", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="more ONNX files to load")
    parser.add_argument("--installed", type=Path, help="this CLI, and the installed package")
    args = parser.parse_args()
    program = cargo.programs(args.installed, with_device_tests=False).trunnion

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if not args.installed:
            cargo.python_package(directory)
            sys.path.insert(0, name)
        small = directory / "sum.onnx"
        onnx.save(onnx.parser.parse_model(SUM), small)
        files = {label: Path(hf_hub_download(*source)) for label, source in MODELS.items()}
        files |= {"one node": small} | {file.name: file.absolute() for file in args.files}
        print("| model | onnxruntime, ms | trunnion, ms |\n| --- | ---: | ---: |")
        for label, file in files.items():
            ours, theirs = creation_times(file, directory)
            print(f"| {label} | {theirs:.1f} | {ours:.1f} |", flush=True)
        print()
        print_calls(small, program)


if __name__ == "__main__":
    main()
