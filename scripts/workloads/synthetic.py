"""Programs with almost no arithmetic, which show what the runtime itself costs."""

import re
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.random import Generator

import toolchain

from .workload import Array, Program, Sample, Workload

CHAIN_LENGTH = 200
FAN_WIDTH = 64
LENGTH = 256
ROW = f"tensor<{LENGTH}xf32>"

ADD = """func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %sum = arith.addf %x, %y : tensor<4xf32>
  return %sum : tensor<4xf32>
}
"""


def unfused_sum(result: str, left: str, right: str) -> str:
    return f"""  %{result} = flow.dispatch.region -> ({ROW}) {{
    %sum = arith.addf %{left}, %{right} : {ROW}
    flow.return %sum : {ROW}
  }}
"""


def chain_source() -> str:
    text = f"func.func @main(%v0: {ROW}, %y: {ROW}) -> {ROW} {{\n"
    text += "".join(unfused_sum(f"v{i + 1}", f"v{i}", "y") for i in range(CHAIN_LENGTH))
    return text + f"  return %v{CHAIN_LENGTH} : {ROW}\n}}\n"


def fan_source() -> str:
    n = FAN_WIDTH
    rows, flat = f"tensor<{n}x{LENGTH}xf32>", f"tensor<{n * LENGTH}xf32>"
    text = f"func.func @main(%x: {rows}, %y: {ROW}) -> {ROW} {{\n"
    for i in range(n):
        text += f"  %x{i} = tensor.extract_slice %x[{i}, 0] [1, {LENGTH}] [1, 1]"
        text += f" : {rows} to {ROW}\n" + unfused_sum(f"v{i}", f"x{i}", "y")
    branches = ", ".join(f"%v{i}" for i in range(n))
    return f"""{text}\
  %flat = tensor.concat dim(0) {branches} : ({", ".join([ROW] * n)}) -> {flat}
  %rows = tensor.expand_shape %flat [[0, 1]] output_shape [{n}, {LENGTH}] : {flat} into {rows}
  %zero = arith.constant dense<0.0> : {ROW}
  %join = linalg.reduce {{ arith.addf }} ins(%rows : {rows}) outs(%zero : {ROW}) dimensions = [0]
  return %join : {ROW}
}}
"""


def whole_numbers(rng: Generator, *shape: int) -> Array:
    """Small integers, so that sums are exact and the tolerance cannot hide a skipped dispatch."""
    return rng.integers(1, 100, shape).astype(np.float32)


def add_sample(rng: Generator) -> Sample:
    x, y = whole_numbers(rng, 2, 4)
    return [x, y], x + y


def chain_sample(rng: Generator) -> Sample:
    x, y = whole_numbers(rng, 2, LENGTH)
    return [x, y], x + CHAIN_LENGTH * y


def fan_sample(rng: Generator) -> Sample:
    x, y = whole_numbers(rng, FAN_WIDTH, LENGTH), whole_numbers(rng, LENGTH)
    return [x, y], (x + y).sum(axis=0)


def staged(
    name: str, text: str, sample: Callable[[Generator], Sample], stages: list[int]
) -> Workload:
    """`stages` lists the dispatch counts between barriers. The build fails if they are not kept."""

    def write_source(file: Path, target: str) -> None:
        file.write_text(text)
        hal = toolchain.run("iree-compile", file, *toolchain.TARGETS[target], "--compile-to=hal")
        parts = hal.split("hal.command_buffer.execution_barrier")
        counts = [len(re.findall(r"hal\.command_buffer\.dispatch\b", part)) for part in parts]
        if (kept := [count for count in counts if count]) != stages:
            sys.exit(f"{name}: wanted stages of {stages} dispatches, the compiler made {kept}")

    return Workload(name, Program(name, write_source), sample)


WORKLOADS = [
    staged("add", ADD, add_sample, [1]),
    staged("chain", chain_source(), chain_sample, [1] * CHAIN_LENGTH),
    staged("fan", fan_source(), fan_sample, [FAN_WIDTH, 1]),
]
