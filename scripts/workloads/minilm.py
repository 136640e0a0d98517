"""The sentence encoder all-MiniLM-L6-v2, with onnxruntime's results as the expected ones.

The model is by the sentence-transformers project (Apache-2.0), in the ONNX export that Hugging
Face has as Xenova/all-MiniLM-L6-v2.

Other packages than numpy are imported lazily, because a machine that runs a pack may lack them.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

import toolchain

from .workload import Array, Program, Sample, Weights, Workload, narrows_i64

if TYPE_CHECKING:
    from onnx import ModelProto

Load = Callable[[], "ModelProto"]

TOKENS = 128
CLS, SEP = 101, 102
AS_PARAMETERS = ["--externalize-params", "--params-scope=model"]


def published() -> "ModelProto":
    import onnx
    from huggingface_hub import hf_hub_download

    return onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def import_onnx(model: "ModelProto", source: Path, flags: list[str]) -> None:
    saved = source.with_suffix(".onnx")
    saved.write_bytes(model.SerializeToString())
    toolchain.run("iree-import-onnx", saved, "--opset-version=17", *flags, "-o", source)


def take_i32_inputs(model: "ModelProto") -> None:
    import onnx

    for value in model.graph.input:
        wide, value.name = value.name, f"{value.name}_i32"
        value.type.tensor_type.elem_type = onnx.TensorProto.INT32
        cast = onnx.helper.make_node("Cast", [value.name], [wide], to=onnx.TensorProto.INT64)
        model.graph.node.insert(0, cast)


def program(name: str, load: Load, *, dynamic: bool = False, embedded: bool = False) -> Program:
    def write_source(source: Path, target: str) -> None:
        model = load()
        if not dynamic:
            for value in [*model.graph.input, *model.graph.output]:
                batch, sequence = value.type.tensor_type.shape.dim[:2]
                batch.dim_value, sequence.dim_value = 1, TOKENS
        flags = [*AS_PARAMETERS, "--no-save-params"]
        if narrows_i64(target):
            # Narrowing converts neither inputs nor parameters, so the 512 position ids, which
            # are i64, must stay in the module.
            take_i32_inputs(model)
            flags.append("--num-elements-threshold=513")
        import_onnx(model, source, [] if embedded else flags)

    return Program(name, write_source, function="torch_jit")


def write_weights(load: Load, file: Path) -> None:
    import_onnx(load(), file.with_suffix(".mlir"), [*AS_PARAMETERS, f"--save-params-to={file}"])


def sentences(lengths: list[int], rng: Generator) -> dict[str, Array]:
    """The inputs for a batch of random sentences, padded to the longest."""
    ids = np.zeros((len(lengths), max(lengths)), np.int64)
    for row, length in zip(ids, lengths, strict=True):
        row[:length] = [CLS, *rng.integers(1000, 30000, length - 2), SEP]
    return {
        "input_ids": ids,
        "attention_mask": (ids != 0).astype(np.int64),
        "token_type_ids": np.zeros_like(ids),
    }


def sample(load: Load, lengths: list[int], rng: Generator) -> Sample:
    import onnxruntime

    feed = sentences(lengths, rng)
    (expected,) = onnxruntime.InferenceSession(load().SerializeToString()).run(None, feed)
    return list(feed.values()), expected


def workloads(load: Load) -> list[Workload]:
    """The workloads of the model that `load` returns."""
    weights = Weights("minilm.irpa", partial(write_weights, load))
    dynamic = program("minilm_dynamic", load, dynamic=True)
    sentence = partial(sample, load, [TOKENS])
    return [
        Workload("minilm", program("minilm", load), sentence, weights),
        Workload("minilm_embedded", program("minilm_embedded", load, embedded=True), sentence),
        Workload("minilm_dynamic", dynamic, sentence, weights),
        Workload("minilm_dynamic_batch", dynamic, partial(sample, load, [17, 5, 12]), weights),
    ]
