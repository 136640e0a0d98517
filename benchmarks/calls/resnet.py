"""ResNet-18 on one 224x224 image, with each batch norm folded into its convolution, as exporters
do. The weights are random with a fixed seed, so numpy alone can generate them."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from workloads import minilm
from workloads.workload import Array, Shape, write_safetensors

from .graphs import Builder

if TYPE_CHECKING:
    from onnx import ModelProto

IMAGE, CLASSES = (1, 3, 224, 224), 1000
WIDTHS = [64, 64, 128, 128, 256, 256, 512, 512]
BLOCKS = list(zip([WIDTHS[0], *WIDTHS], WIDTHS, strict=False))  # Channels in, and out.


def _kernels() -> Iterator[tuple[str, Shape]]:
    yield "stem", (WIDTHS[0], 3, 7, 7)
    for i, (narrow, wide) in enumerate(BLOCKS):
        yield f"first{i}", (wide, narrow, 3, 3)
        yield f"second{i}", (wide, wide, 3, 3)
        if wide != narrow:
            yield f"shortcut{i}", (wide, narrow, 1, 1)
    yield "head", (CLASSES, WIDTHS[-1])


KERNELS = dict(_kernels())
PARAMETERS = KERNELS | {f"{name}_bias": shape[:1] for name, shape in KERNELS.items()}


def write_weights(file: Path) -> None:
    rng = np.random.default_rng(0)

    def scaled(shape: Shape) -> Array:
        terms = math.prod(shape[1:] or shape)
        return rng.standard_normal(shape, np.float32) / np.float32(terms**0.5)

    write_safetensors(file, PARAMETERS, map(scaled, PARAMETERS.values()))


def graph(weights: Path) -> "ModelProto":
    node = Builder()

    def convolve(name: str, x: str, stride: int) -> str:
        pads = [KERNELS[name][-1] // 2] * 4
        return node("Conv", x, name, f"{name}_bias", pads=pads, strides=[stride] * 2)

    x = node("Relu", convolve("stem", "x", 2))
    x = node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for i, (narrow, wide) in enumerate(BLOCKS):
        stride = wide // narrow
        y = convolve(f"second{i}", node("Relu", convolve(f"first{i}", x, stride)), 1)
        x = node("Relu", node("Add", y, x if stride == 1 else convolve(f"shortcut{i}", x, stride)))
    node("Gemm", node("Flatten", node("GlobalAveragePool", x)), "head", "head_bias", transB=1)
    return node.model(IMAGE, (1, CLASSES), weights)


def write_source(source: Path, _target: str) -> None:
    import onnx

    weights = source.with_suffix(".safetensors")
    write_weights(weights)
    model = graph(weights)
    onnx.load_external_data_for_model(model, str(source.parent))
    flags = [*minilm.AS_PARAMETERS, "--no-save-params", "--num-elements-threshold=1"]
    minilm.import_onnx(model, source, flags)
