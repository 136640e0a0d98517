"""Times a call of add from Python, through trunnion and through `iree.runtime`."""

import argparse
import importlib
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import iree.runtime
import numpy as np

import cargo

ADD = """func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %sum = arith.addf %x, %y : tensor<4xf32>
  return %sum : tensor<4xf32>
}
"""
ROUNDS = 15
ROUND_SECONDS = 0.03

Call = Callable[[], Any]


def cases(trunnion: Any, module: bytes, device: str) -> dict[str, tuple[Call, Call]]:
    """For each way to pass tensors, trunnion's call and IREE's. Checks the result of each call."""
    x, y = np.random.default_rng(0).standard_normal((2, 4), np.float32)
    config = iree.runtime.Config(device)
    context = iree.runtime.SystemContext(config=config)
    context.add_vm_module(iree.runtime.VmModule.copy_buffer(context.instance, module))
    theirs = context.modules.module["main"]
    their_x, their_y = (iree.runtime.asdevicearray(config.device, array) for array in (x, y))

    model = trunnion.load(module, device)
    ours = model.main
    our_x, our_y = model.device.tensor(x), model.device.tensor(y)

    table: dict[str, tuple[Call, Call]] = {
        "numpy in and out": (lambda: ours(x, y).numpy(), lambda: theirs(x, y).to_host()),
        "on the device": (lambda: ours(our_x, our_y), lambda: theirs(their_x, their_y)),
    }
    for calls in table.values():
        for call in calls:
            check(call(), x + y)
    return table


def check(result: Any, expected: Any) -> None:
    values = result.to_host() if hasattr(result, "to_host") else np.asarray(result)
    np.testing.assert_array_equal(values, expected, strict=True)


def microseconds(call: Call) -> float:
    """The mean time of a call over one round."""
    count = 0
    start = time.perf_counter()
    while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
        for _ in range(20):
            call()
        count += 20
    return elapsed / count * 1e6


def compare(ours: Call, theirs: Call) -> tuple[float, float]:
    """The median times of interleaved rounds, after a warm-up round. Checks the results again."""
    rounds = [(microseconds(ours), microseconds(theirs)) for _ in range(1 + ROUNDS)][1:]
    check(theirs(), np.asarray(ours()))
    return statistics.median(r[0] for r in rounds), statistics.median(r[1] for r in rounds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask bench python", description=__doc__)
    parser.add_argument("devices", nargs="*", default=["local-sync", "local-task"])
    parser.add_argument("--installed", action="store_true", help="time the installed package")
    parser.add_argument("--module", type=Path, help="an add module that is already compiled")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        if not args.installed:
            cargo.python_package(Path(directory))
            sys.path.insert(0, directory)
        trunnion = importlib.import_module("trunnion")
        source = Path(directory, "add.mlir")
        source.write_text(ADD)

        print("| device | tensors | trunnion, µs | `iree.runtime`, µs | speed-up |")
        print("| --- | --- | ---: | ---: | ---: |")
        for device in args.devices:
            module = args.module.read_bytes() if args.module else trunnion.compile(source, device)
            for name, calls in cases(trunnion, module, device).items():
                ours, theirs = compare(*calls)
                speedup = f"{theirs / ours:.1f}\N{MULTIPLICATION SIGN}"
                print(
                    f"| `{device}` | {name} | {ours:.1f} | {theirs:.1f} | {speedup} |", flush=True
                )


if __name__ == "__main__":
    main()
