"""Programs whose shapes are known only at the call.

Both runtimes' benchmark programs repeat one input. So that shapes never repeat, a program here
counts its own calls, and reads four lengths off the count as an odometer would. Each length
changes on every call, the four come round together only after a million calls, and the work stays
level, so a runtime that makes more calls in its time is not given longer ones.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.random import Generator

from workloads import decode, synthetic
from workloads.workload import Sample

from .graphs import decode_layers

WHEELS, POSITIONS = 4, 32
CACHE_IN_USE = 100
STRETCH = synthetic.CHAIN_LENGTH // WHEELS
SHORTEST = synthetic.LENGTH - POSITIONS + 1

COUNTER = "util.global private mutable @calls = 0 : index\n"


def odometer(longest: int) -> str:
    """Defines %length0 and so on, which are all `longest` in the first call."""
    text = f"""  %calls = util.global.load @calls : index
  %step = arith.constant 1 : index
  %next = arith.addi %calls, %step : index
  util.global.store %next, @calls : index
  %positions = arith.constant {POSITIONS} : index
  %longest = arith.constant {longest} : index
"""
    for i in range(WHEELS):
        # Adding the count turns the slow wheels too, and no two counts then read the same.
        text += f"""  %period{i} = arith.constant {POSITIONS ** (i or WHEELS)} : index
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


def restless_decode_source() -> str:
    lengths = [f"%length{layer % WHEELS}" for layer in range(decode.LAYERS)]
    return COUNTER + decode.source("", odometer(decode.CACHE), lengths)


def restless_chain_source() -> str:
    """The chain in four stretches, each on a length of its own. Gives the part that all cover."""
    row, part, result = synthetic.ROW, "tensor<?xf32>", f"tensor<{SHORTEST}xf32>"
    text = f"{COUNTER}func.func @main(%x: {row}, %y: {row}) -> {result} {{\n"
    text += odometer(synthetic.LENGTH)
    text += "  %zero = arith.constant 0.0 : f32\n"
    whole = "%x"
    for i in range(WHEELS):
        window = f"[0] [%length{i}] [1]"
        text += f"  %v{i}_0 = tensor.extract_slice {whole}{window} : {row} to {part}\n"
        text += f"  %y{i} = tensor.extract_slice %y{window} : {row} to {part}\n"
        for j in range(STRETCH):
            text += f"""  %v{i}_{j + 1} = flow.dispatch.region -> ({part}{{%length{i}}}) {{
    %total = arith.addf %v{i}_{j}, %y{i} : {part}
    flow.return %total : {part}
  }}
"""
        whole = f"%whole{i}"
        text += f"  %zeros{i} = tensor.splat %zero : {row}\n"
        text += f"  {whole} = tensor.insert_slice %v{i}_{STRETCH} into %zeros{i}{window}"
        text += f" : {part} into {row}\n"
    text += f"  %result = tensor.extract_slice {whole}[0] [{SHORTEST}] [1] : {row} to {result}\n"
    return text + f"  return %result : {result}\n}}\n"


def restless_chain_sample(rng: Generator) -> Sample:
    inputs, expected = synthetic.chain_sample(rng)
    return inputs, expected[:SHORTEST]
