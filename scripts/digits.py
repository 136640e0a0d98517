"""Trains the sample digit classifier, and compiles it into one module for several devices."""

import argparse
import tempfile
from itertools import chain
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import toolchain
from workloads.workload import Array

HOME = Path(__file__).resolve().parent.parent / "models/digits"
TARGETS = ["cuda", "vulkan", "cpu-generic"]
PIXELS, HIDDEN, CLASSES = 64, 32, 10
DARKEST = 16
SAMPLE_DIGIT = 7
DEVICE_FLAG = "--iree-hal-target-device="


def constant(name: str, array: Array) -> str:
    kind = "x".join([*map(str, array.shape), "f32"])
    data = array.astype("<f4").tobytes().hex()
    return f'%{name} = arith.constant dense<"0x{data}"> : tensor<{kind}>'


def dense_layer(name: str, x: str, weights: Array, bias: Array) -> str:
    rows, columns = weights.shape
    return f"""{constant(f"{name}_weights", weights)}
  {constant(f"{name}_bias", bias[np.newaxis])}
  %{name} = linalg.matmul
    ins(%{x}, %{name}_weights : tensor<1x{rows}xf32>, tensor<{rows}x{columns}xf32>)
    outs(%{name}_bias : tensor<1x{columns}xf32>) -> tensor<1x{columns}xf32>"""


def source(model: MLPClassifier) -> str:
    hidden, scores = f"tensor<1x{HIDDEN}xf32>", f"tensor<1x{CLASSES}xf32>"
    # The scaling of the pixels is folded into the first layer, so that the input is the raw image.
    return f"""func.func @main(%pixels: tensor<1x{PIXELS}xf32>) -> {scores} {{
  {dense_layer("hidden", "pixels", model.coefs_[0] / DARKEST, model.intercepts_[0])}
  %zero = arith.constant dense<0.0> : {hidden}
  %active = arith.maximumf %hidden, %zero : {hidden}
  {dense_layer("scores", "active", model.coefs_[1], model.intercepts_[1])}
  %empty = tensor.empty() : {scores}
  %odds = linalg.softmax dimension(1) ins(%scores : {scores}) outs(%empty : {scores}) -> {scores}
  return %odds : {scores}
}}
"""


def flags_for_all(targets: list[str]) -> list[str]:
    """Flags for one module that runs on any of `targets`, and prefers the first."""
    flags = list(chain.from_iterable(toolchain.TARGETS[target] for target in targets))
    devices = [flag.removeprefix(DEVICE_FLAG) for flag in flags if flag.startswith(DEVICE_FLAG)]
    if len(set(devices)) < len(devices):
        raise SystemExit("a module can contain only one target for each driver")
    return [
        f"{DEVICE_FLAG}device={','.join(devices)}",
        # Linking for CUDA drops the code for the other devices.
        "--iree-hal-link-executables=false",
        *dict.fromkeys(flag for flag in flags if not flag.startswith(DEVICE_FLAG)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask digits", description=__doc__)
    parser.add_argument(
        "--target",
        action="append",
        choices=toolchain.TARGETS,
        help=f"may be repeated, in order of preference (default: {', '.join(TARGETS)})",
    )
    parser.add_argument("--out", type=Path, default=HOME, help="default: models/digits")
    parser.add_argument("flags", nargs="*", help="after --, more flags for iree-compile")
    args = parser.parse_args()
    flags = [*flags_for_all(args.target or TARGETS), *args.flags]

    images, labels = load_digits(return_X_y=True)
    train, held_out, train_labels, held_out_labels = train_test_split(
        images, labels, test_size=0.25, stratify=labels, random_state=0
    )
    model = MLPClassifier((HIDDEN,), max_iter=1000, random_state=0)
    model.fit(train / DARKEST, train_labels)
    right = np.sum(model.predict(held_out / DARKEST) == held_out_labels)
    print(f"right on {right} of {len(held_out)} held-out images ({right / len(held_out):.1%})")

    args.out.mkdir(parents=True, exist_ok=True)
    module = args.out.resolve() / "digits.vmfb"
    with tempfile.TemporaryDirectory() as scratch:
        # A relative name keeps this machine's paths out of the module.
        Path(scratch, "digits.mlir").write_text(source(model))
        toolchain.run("iree-compile", "digits.mlir", *flags, "-o", module, cwd=Path(scratch))
    sample = held_out[held_out_labels == SAMPLE_DIGIT][:1]
    np.save(args.out / "seven.npy", sample.astype(np.float32))
    expected = model.predict_proba(sample / DARKEST)
    np.save(args.out / "seven.expected.npy", expected.astype(np.float32))
    print(f"wrote {module}")


if __name__ == "__main__":
    main()
