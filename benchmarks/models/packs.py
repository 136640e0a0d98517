"""A pack: a directory with the CLI, this suite, and each model's stripped graph and modules.

A run on this machine makes a pack too, so that there is only one way to run.
"""

import gzip
import hashlib
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from calls.engines import EngineError, run_program
from pack import copy_scripts
from workloads.workload import once

from . import weights
from .catalog import Model

PACKAGE = Path(__file__).parent
COMPILE_TIMEOUT_SECONDS = 3600
ENTRY = """#!/bin/sh
pack=$(dirname "$0")
export PYTHONPATH="$pack/scripts${PYTHONPATH:+:$PYTHONPATH}"
exec python3 -BP -m models --packed="$pack" "$@"
"""


def digest(*files: Path) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def stripped_graph(model: Model, torch: Path, cache: Path) -> Path:
    """Exports or downloads the model, unless it is cached. `torch` is a Python with PyTorch."""

    def write(file: Path) -> None:
        if model.published:
            from huggingface_hub import hf_hub_download

            source = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{model.published}"))
        else:
            print(f"exporting {model.name}", flush=True)
            source = file.with_name("exported.onnx")
            subprocess.run([torch, "-Pm", "models.networks", model.name, source], check=True)
        weights.strip(source, file)

    version = digest(*(PACKAGE / f"{name}.py" for name in ("catalog", "networks", "weights")))
    return once(cache / f"{model.name}-{version}.onnx.gz", write)


@dataclass(frozen=True)
class Pack:
    directory: Path
    cache: Path  # The directory of the large files, which are generated from the pack's.

    @property
    def binary(self) -> Path:
        return self.directory / "trunnion"

    def graph(self, name: str) -> Path:
        return self.directory / name / "graph.onnx.gz"

    def module(self, name: str, device: str, kernels: str) -> Path:
        return self.directory / name / f"{device}-{kernels}.vmfb.gz"

    def restored(self, name: str) -> Path:
        """The directory of the complete model, which this creates if it is missing."""
        graph = self.graph(name)
        return once(self.cache / f"{name}-{digest(graph)}", partial(weights.restore, graph))

    def add_suite(self) -> None:
        entry = self.directory / "bench"
        is_pack = entry.is_file() and "-m models" in entry.read_text()
        if not is_pack and self.directory.exists() and any(self.directory.iterdir()):
            sys.exit(f"{self.directory} is neither empty nor a pack of models")
        scripts = self.directory / "scripts"
        shutil.rmtree(scripts, ignore_errors=True)
        copy_scripts(scripts)
        shutil.copytree(PACKAGE, scripts / "models", ignore=shutil.ignore_patterns("__pycache__"))
        entry.write_text(ENTRY)
        entry.chmod(0o755)

    def add_graph(self, name: str, stripped: Path) -> None:
        graph = self.graph(name)
        if graph.exists() and digest(graph) != digest(stripped):
            shutil.rmtree(graph.parent)  # Its modules are for the old graph.
        graph.parent.mkdir(exist_ok=True)
        shutil.copy(stripped, graph)

    def add_module(self, compiler: Path, name: str, device: str, flag: str, kernels: str) -> bool:
        """Returns whether the model compiled. `flag` is the compiler's --target or --device."""
        packed = self.module(name, device, kernels)
        packed.unlink(missing_ok=True)
        source = self.restored(name) / weights.MODEL
        label = f"{name} {flag} --kernels={kernels}"
        start = time.monotonic()
        with tempfile.TemporaryDirectory(dir=self.cache) as scratch:
            module = Path(scratch, "model.vmfb")
            flags = [flag, f"--weights={scratch}/{weights.WEIGHTS}"]
            flags += [f"--output={module}", f"--kernels={kernels}"]
            try:
                done = run_program(
                    compiler, "compile", str(source), *flags, timeout=COMPILE_TIMEOUT_SECONDS
                )
            except EngineError as error:
                print(f"FAILED to compile {label}: {error}", flush=True)
                return False
            packed.write_bytes(gzip.compress(module.read_bytes(), 6))
        warnings = [line for line in done.stderr.splitlines() if line.startswith("warning")]
        summary = f"{time.monotonic() - start:.0f} s, {packed.stat().st_size >> 10} KiB"
        print("\n".join([f"compiled {label}: {summary}", *warnings]), flush=True)
        return True
