"""The models that the suite times, and their inputs. `networks.py` has the architectures."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from workloads.workload import Array

Draw = Callable[[Generator], dict[str, Array]]  # Returns the inputs, in order, by name.

SMOLLM2_LAYERS, SMOLLM2_KV_HEADS, SMOLLM2_HEAD, SMOLLM2_TOKENS = 30, 3, 64, 256
# Every text model's vocabulary includes these.
TOKEN_IDS = (1000, 30000)


@dataclass(frozen=True)
class Model:
    name: str
    cases: dict[str, Draw]
    devices: tuple[str, ...] = ("cuda", "cpu")
    precision: str = "f32"
    published: str = ""  # A file of Xenova/all-MiniLM-L6-v2, to use instead of an export.
    is_dynamic: bool = False  # Whether an export leaves the batch and the sequence length open.
    is_default: bool = True

    def inputs(self, case: str) -> dict[str, Array]:
        arrays = self.cases[case](np.random.default_rng(zlib.crc32(case.encode())))
        dtype = np.float16 if self.precision == "f16" else np.float32
        return {name: x.astype(dtype) if x.dtype.kind == "f" else x for name, x in arrays.items()}


def signal(*shape: int) -> dict[str, Draw]:
    return {"x".join(map(str, shape)): lambda rng: {"input": rng.standard_normal(shape)}}


def tokens(batch: int, length: int, rng: Generator) -> dict[str, Array]:
    """Every sequence but the first is padded."""
    lengths = np.append(length, rng.integers(length // 2, length + 1, batch - 1))
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {"input_ids": rng.integers(*TOKEN_IDS, mask.shape) * mask, "attention_mask": mask}


def sentences(*shapes: tuple[int, int]) -> dict[str, Draw]:
    def draw(batch: int, length: int, rng: Generator) -> dict[str, Array]:
        return tokens(batch, length, rng) | {"token_type_ids": np.zeros((batch, length), np.int64)}

    return {f"{batch}x{length}": partial(draw, batch, length) for batch, length in shapes}


def decoder_inputs(new: int, cached: int, rng: Generator) -> dict[str, Array]:
    inputs: dict[str, Array] = {
        "input_ids": rng.integers(*TOKEN_IDS, (1, new)),
        "attention_mask": np.ones((1, cached + new), np.int64),
        "position_ids": np.arange(cached, cached + new)[None],
    }
    shape = (1, SMOLLM2_KV_HEADS, cached, SMOLLM2_HEAD)
    for layer in range(SMOLLM2_LAYERS if cached else 0):
        for part in "key", "value":
            inputs[f"past_key_values.{layer}.{part}"] = rng.standard_normal(shape)
    return inputs


IMAGE = signal(1, 3, 224, 224)
STEP: dict[str, Draw] = {"1+256": partial(decoder_inputs, 1, SMOLLM2_TOKENS)}
PROMPT: dict[str, Draw] = {"256": partial(decoder_inputs, SMOLLM2_TOKENS, 0)}
WITH_VULKAN = ("cuda", "cpu", "vulkan")

_MODELS = [
    Model("minilm", sentences((1, 128), (1, 17), (32, 128)), WITH_VULKAN, published="model.onnx"),
    Model("resnet18", IMAGE, WITH_VULKAN),
    Model("resnet50", IMAGE),
    Model("vit_base", IMAGE),
    Model("whisper_tiny_encoder", signal(1, 80, 3000)),
    Model("efficientnet_b0", IMAGE),
    Model("smollm2_step", STEP),
    Model("smollm2_prompt", PROMPT),
    Model("minilm_f16", sentences((1, 128), (32, 128)), ("cuda",), "f16", is_dynamic=True),
    Model("smollm2_step_f16", STEP, ("cuda",), "f16"),
    Model("minilm_int8", sentences((1, 128)), ("cpu",), "int8", published="model_quantized.onnx"),
    # Other architectures at odd sizes, which show whether the speed carries over.
    Model("convnext_tiny", signal(1, 3, 200, 168), is_default=False),
    Model("mobilenet_v3_large", signal(3, 3, 190, 190), is_default=False),
    Model("wav2vec2_base", signal(1, 23456), is_default=False),
    Model("unet", signal(2, 3, 104, 152), is_default=False),
    Model("t5_small_encoder", {"3x77": partial(tokens, 3, 77)}, is_dynamic=True, is_default=False),
]
MODELS = {model.name: model for model in _MODELS}
