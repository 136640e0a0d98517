"""The same models in other engines, with their own kernels: PyTorch, and onnxruntime.

Both are timed in this process, in f32, with the inputs already on the engine's device.
"""

import importlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workloads import decode
from workloads.workload import Array, Sample

from .engines import EngineError

Tensor = Any  # PyTorch is not among the pinned packages, so mypy lacks its types.
TorchModel = Callable[[dict[str, Tensor], list[Tensor]], Tensor]

PYTORCH, ONNXRUNTIME = "PyTorch's CUDA graph", "onnxruntime"
MINILM_LAYERS, MINILM_HEADS = 6, 12
# The default of --expected_rtol, with which trunnion and IREE's runtime are checked.
RELATIVE_TOLERANCE = 1e-5


class Unavailable(Exception):
    """An engine cannot run on this machine."""


def package(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise Unavailable(f"{name} is not installed") from None


@dataclass(frozen=True)
class OtherEngine:
    version: str
    call: Callable[[], object]  # Makes one call, and waits for it to finish.
    result: Callable[[], Array]  # Makes one call, and returns its result.

    def check(self, sample: Sample, threshold: float) -> None:
        actual = self.result()
        _, expected = sample
        if not np.allclose(actual, expected, rtol=RELATIVE_TOLERANCE, atol=threshold):
            raise EngineError(f"the result is off by {np.abs(actual - expected).max():.3g}")

    def mean_us(self, seconds: float) -> float:
        def calls_for(duration: float) -> float:
            start = time.perf_counter()
            calls = 0
            while (elapsed := time.perf_counter() - start) < duration or not calls:
                self.call()
                calls += 1
            return 1e6 * elapsed / calls

        calls_for(seconds / 10)
        return calls_for(seconds)


def onnxruntime_run(graph: Path, inputs: list[Array], threads: int) -> Callable[[], list[Array]]:
    """Returns a function that runs the model. If `threads` is 0, onnxruntime chooses the count."""
    onnxruntime = package("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    feed = dict(zip((value.name for value in session.get_inputs()), inputs, strict=True))
    return lambda: session.run(None, feed)


def onnxruntime_call(graph: Path, inputs: list[Array], threads: int) -> Callable[[], Array]:
    """Like `onnxruntime_run`, for a model that has one output."""
    run = onnxruntime_run(graph, inputs, threads)
    return lambda: run()[0]


def in_onnxruntime(graph: Path, inputs: list[Array], threads: int) -> OtherEngine:
    call = onnxruntime_call(graph, inputs, threads)
    return OtherEngine(package("onnxruntime").__version__, call, call)


def weights_of(graph: Path) -> dict[str, Array]:
    """The weights by name. MatMul weights have only generated names, so they take their node's."""
    onnx = package("onnx")
    model = onnx.load(graph).graph
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.initializer}
    for node in model.node:
        if node.op_type == "MatMul" and node.input[1] in arrays:
            layer = node.name.strip("/").removesuffix("/MatMul").replace("/", ".")
            arrays[f"{layer}.weight"] = arrays.pop(node.input[1]).T
    return arrays


def as_cuda_graph(model: TorchModel, graph: Path, inputs: list[Array]) -> OtherEngine:
    torch = package("torch")
    if not torch.cuda.is_available():
        raise Unavailable("PyTorch finds no CUDA device")
    weights = {
        name: torch.from_numpy(array.copy()).cuda() for name, array in weights_of(graph).items()
    }
    # Captured on zeros, so that a correct result proves that a replay reads its inputs.
    static_inputs = [torch.from_numpy(np.zeros_like(array)).cuda() for array in inputs]
    replay = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        model(weights, static_inputs)
    with torch.cuda.graph(replay, stream=stream):
        output = model(weights, static_inputs)
    for tensor, array in zip(static_inputs, inputs, strict=True):
        tensor.copy_(torch.from_numpy(array))

    # The graph holds only the tensors' addresses, so the call keeps them alive.
    def call(_tensors: object = (weights, static_inputs)) -> None:
        replay.replay()
        torch.cuda.synchronize()

    def result() -> Array:
        call()
        return np.asarray(output.cpu())

    return OtherEngine(torch.__version__, call, result)


def decode_in_torch(weights: dict[str, Tensor], inputs: list[Tensor]) -> Tensor:
    functional = package("torch.nn.functional")
    (x,) = inputs
    for i in range(decode.LAYERS):
        w = {name: weights[f"{name}{i}"] for name in decode.SHAPES}
        q = w["q"] @ functional.rms_norm(x, x.shape, eps=0.0)
        scores = (w["k"] @ q.view(decode.HEADS, decode.HEAD, 1)).squeeze(2)
        x = x.addmv(w["o"], (w["v"] @ scores.softmax(1).unsqueeze(2)).flatten())
        h = functional.rms_norm(x, x.shape, eps=0.0)
        x = x.addmv(w["down"], functional.silu(w["gate"] @ h) * (w["up"] @ h))
    return x


def minilm_in_torch(weights: dict[str, Tensor], inputs: list[Tensor]) -> Tensor:
    functional = package("torch.nn.functional")

    def dense(name: str, x: Tensor) -> Tensor:
        return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name: str, x: Tensor) -> Tensor:
        scale, shift = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
        return functional.layer_norm(x, scale.shape, scale, shift, 1e-12)

    ids, mask, token_types = inputs
    x = functional.embedding(ids, weights["embeddings.word_embeddings.weight"])
    x = x + functional.embedding(token_types, weights["embeddings.token_type_embeddings.weight"])
    x = norm("embeddings", x + weights["embeddings.position_embeddings.weight"][: ids.shape[1]])
    bias = (mask[:, None, None, :] - 1) * 1e30
    for i in range(MINILM_LAYERS):
        at = f"encoder.layer.{i}"
        q, k, v = (
            dense(f"{at}.attention.self.{part}", x).unflatten(2, (MINILM_HEADS, -1)).transpose(1, 2)
            for part in ("query", "key", "value")
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2)
        x = norm(f"{at}.attention.output", x + dense(f"{at}.attention.output.dense", mixed))
        hidden = functional.gelu(dense(f"{at}.intermediate.dense", x))
        x = norm(f"{at}.output", x + dense(f"{at}.output.dense", hidden))
    return x
