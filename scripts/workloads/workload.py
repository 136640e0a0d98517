"""Defines a workload, and writes its files.

The cache directory contains the weights, which all targets share, and a subdirectory per target.
In a subdirectory, the workload NAME has its module, NAME.in0.npy and so on, NAME.expected.npy, and
two flagfiles: NAME.flags makes the call, and NAME.check compares the result with the expected one.
"""

import fcntl
import json
import math
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

import toolchain

Array = NDArray[Any]
Shape = tuple[int, ...]
Sample = tuple[list[Array], Array]  # The inputs, and the expected result.


def once(path: Path, write: Callable[[Path], object]) -> Path:
    """Calls `write` to create `path` if it is missing. Safe against races and interruptions."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f".{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            write_atomically(path, write)
    return path


def write_atomically(path: Path, write: Callable[[Path], object]) -> None:
    """Calls `write` with a temporary path, then renames it, so no reader sees a partial file."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        write(Path(scratch, path.name))
        Path(scratch, path.name).replace(path)


def write_safetensors(file: Path, shapes: dict[str, Shape], arrays: Iterable[Array]) -> None:
    """Writes f32 arrays, with the data aligned as kernels need it to be used in place."""
    header = {}
    start = 0
    for name, shape in shapes.items():
        end = start + 4 * math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
        start = end
    text = json.dumps(header).encode()
    text += b" " * (-(len(text) + 8) % 64)
    with file.open("wb") as out:
        out.write(len(text).to_bytes(8, "little") + text)
        out.writelines(array.tobytes() for array in arrays)


def narrows_i64(target: str) -> bool:
    """Whether the target's code reads i32 where the source says i64."""
    return "--iree-input-demote-i64-to-i32" in toolchain.TARGETS[target]


@dataclass(frozen=True)
class Program:
    name: str
    write_source: Callable[[Path, str], object]  # Takes the file and the target.
    function: str = "main"
    flags: tuple[str, ...] = ()  # For the compiler. They replace the target's of the same name.

    def module(self, directory: Path, target: str) -> Path:
        def write(module: Path) -> None:
            print(f"compiling {self.name} for {target}", file=sys.stderr)
            source = module.with_suffix(".mlir")
            self.write_source(source, target)
            named = {flag.split("=")[0]: flag for flag in [*toolchain.TARGETS[target], *self.flags]}
            flags = named.values()
            toolchain.run("iree-compile", source.name, *flags, "-o", module, cwd=source.parent)

        return once(directory / target / f"{self.name}.vmfb", write)


@dataclass(frozen=True)
class Weights:
    """A file of parameters in the scope `model`."""

    name: str
    write: Callable[[Path], object]

    def file(self, directory: Path) -> Path:
        return once(directory / self.name, self.write)


@dataclass(frozen=True)
class Workload:
    name: str
    program: Program
    sample: Callable[[Generator], Sample]
    weights: Weights | None = None
    threshold: float = 1e-4

    def arrays(self, directory: Path, target: str) -> tuple[list[Path], Path]:
        """The files of the inputs and of the expected result."""
        home = directory / target

        def write(file: Path) -> None:
            inputs, expected = self.sample(np.random.default_rng(1))
            for index, array in enumerate(inputs):
                narrow = array.dtype == np.int64 and narrows_i64(target)
                np.save(
                    home / f"{self.name}.in{index}.npy", array.astype("i4") if narrow else array
                )
            np.save(file, expected)

        expected = once(home / f"{self.name}.expected.npy", write)
        return sorted(home.glob(f"{self.name}.in?.npy")), expected

    def build(self, directory: Path, target: str, calls: Path | None = None) -> Path:
        """Creates whichever files are missing, and returns the flagfile.

        The arrays and the flagfiles go to the directory `calls` instead, if it is given.
        """
        calls = calls or directory
        call = [f"--module={self.program.module(directory, target)}"]
        call.append(f"--function={self.program.function}")
        if self.weights:
            call.append(f"--parameters=model={self.weights.file(directory)}")
        inputs, expected = self.arrays(calls, target)
        call += [f"--input=@{file}" for file in inputs]
        check = [f"--expected_output=@{expected}", f"--expected_f32_threshold={self.threshold}"]
        flagfile = calls / target / f"{self.name}.flags"
        write_atomically(flagfile.with_suffix(".check"), lambda file: _write_lines(file, check))
        # The flagfile comes last, because the testkit treats a workload that has one as complete.
        write_atomically(flagfile, lambda file: _write_lines(file, call))
        return flagfile


def _write_lines(file: Path, lines: list[str]) -> None:
    file.write_text("".join(f"{line}\n" for line in lines))
