"""Programs whose shapes are known only at the call.

The benchmark tools of both runtimes repeat one input. To get shapes that never repeat, a "varying"
program counts its own calls, and derives four lengths from the base-32 digits of the count. Each
length changes on every call, and a combination recurs only after a million calls. The average work
per call stays constant, so a faster runtime, which makes more calls, does not get longer ones.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.random import Generator

from workloads import decode, synthetic
from workloads.workload import Sample

from .graphs import decode_layers

DIGITS, BASE = 4, 32
CACHE_IN_USE = 100
SEGMENT = synthetic.CHAIN_LENGTH // DIGITS
SHORTEST = synthetic.LENGTH - BASE + 1

COUNTER = "util.global private mutable @calls = 0 : index\n"


def lengths_from_counter(longest: int) -> str:
    """Defines %length0 and so on, which are all `longest` in the first call."""
    text = f"""  %calls = util.global.load @calls : index
  %step = arith.constant 1 : index
  %next = arith.addi %calls, %step : index
  util.global.store %next, @calls : index
  %positions = arith.constant {BASE} : index
  %longest = arith.constant {longest} : index
"""
    for i in range(DIGITS):
        # Adding the count makes the high digits change on every call too. Combinations stay unique.
        text += f"""  %period{i} = arith.constant {BASE ** (i or DIGITS)} : index
  %turns{i} = arith.divui %calls, %period{i} : index
  %sum{i} = arith.addi %turns{i}, %calls : index
  %digit{i} = arith.remui %sum{i}, %positions : index
  %length{i} = arith.subi %longest, %digit{i} : index
"""
    return text


def decode_source() -> str:
    """The second input has an element for each position of the cache that is in use."""
    opening = """  %axis = arith.constant 0 : index
  %length = tensor.dim %positions, %axis : tensor<?xf32>"""
    return decode.source(", %positions: tensor<?xf32>", opening, ["%length"] * decode.LAYERS)


def decode_sample(weights: Callable[[], Path], dynamic: bool, rng: Generator) -> Sample:
    x = rng.standard_normal(decode.WIDTH, "f4")
    # Reading the weights back is far quicker than drawing them again.
    layers = decode_layers(weights())
    if not dynamic:
        return [x], decode.step(x, layers)
    return [x, np.zeros(CACHE_IN_USE, np.float32)], decode.step(x, layers, CACHE_IN_USE)


def varying_decode_source() -> str:
    lengths = [f"%length{layer % DIGITS}" for layer in range(decode.LAYERS)]
    return COUNTER + decode.source("", lengths_from_counter(decode.CACHE), lengths)


def varying_chain_source() -> str:
    """The chain in four segments, each with its own length. Returns the prefix that all cover."""
    row, part, result = synthetic.ROW, "tensor<?xf32>", f"tensor<{SHORTEST}xf32>"
    text = f"{COUNTER}func.func @main(%x: {row}, %y: {row}) -> {result} {{\n"
    text += lengths_from_counter(synthetic.LENGTH)
    text += "  %zero = arith.constant 0.0 : f32\n"
    whole = "%x"
    for i in range(DIGITS):
        window = f"[0] [%length{i}] [1]"
        text += f"  %v{i}_0 = tensor.extract_slice {whole}{window} : {row} to {part}\n"
        text += f"  %y{i} = tensor.extract_slice %y{window} : {row} to {part}\n"
        for j in range(SEGMENT):
            text += f"""  %v{i}_{j + 1} = flow.dispatch.region -> ({part}{{%length{i}}}) {{
    %total = arith.addf %v{i}_{j}, %y{i} : {part}
    flow.return %total : {part}
  }}
"""
        whole = f"%whole{i}"
        text += f"  %zeros{i} = tensor.splat %zero : {row}\n"
        text += f"  {whole} = tensor.insert_slice %v{i}_{SEGMENT} into %zeros{i}{window}"
        text += f" : {part} into {row}\n"
    text += f"  %result = tensor.extract_slice {whole}[0] [{SHORTEST}] [1] : {row} to {result}\n"
    return text + f"  return %result : {result}\n}}\n"


def varying_chain_sample(rng: Generator) -> Sample:
    inputs, expected = synthetic.chain_sample(rng)
    return inputs, expected[:SHORTEST]
