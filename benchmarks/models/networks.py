"""The architectures in PyTorch, with seeded random weights.

As a program, with the arguments NAME and FILE, this module exports a model to ONNX.

Each network takes the catalog's inputs and returns a tuple of tensors. No network waits for the
device or copies from the host, so that a CUDA graph can capture it. For that reason, the text
models receive four-dimensional masks, which `transformers` uses without reading their values.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
import torchvision  # type: ignore[import-not-found]
import transformers  # type: ignore[import-not-found]
from torch import nn

from . import catalog
from .catalog import MODELS, Model

Tensor = Any  # PyTorch is not among the pinned packages, so mypy lacks its types.
Outputs = tuple[Tensor, ...]


class Network(nn.Module):  # type: ignore[misc]
    """Calls `model` through `call`. `gain` scales the random matrices and filters."""

    def __init__(self, model: Any, call: Callable[..., Outputs], gain: float = 1) -> None:
        super().__init__()
        self.model = model
        self.call = call
        self.gain = gain

    def forward(self, *inputs: Tensor) -> Outputs:
        return self.call(self.model, *inputs)


def only_output(model: Any, x: Tensor) -> Outputs:
    return (model(x),)


def first_output(model: Any, x: Tensor) -> Outputs:
    return (model(x)[0],)


def encode(model: Any, ids: Tensor, mask: Tensor, *types: Tensor) -> Outputs:
    extra = {"token_type_ids": types[0]} if types else {}
    return (model(input_ids=ids, attention_mask=mask[:, None, None, :].bool(), **extra)[0],)


class KvCache:
    """Like `transformers.DynamicCache`, which creates tensors on the host when it is first used."""

    def __init__(self, past: Outputs) -> None:
        self.past = past
        self.present: list[Tensor] = []

    def update(self, key: Tensor, value: Tensor, layer: int) -> Outputs:
        if self.past:
            key = torch.cat([self.past[2 * layer], key], dim=2)
            value = torch.cat([self.past[2 * layer + 1], value], dim=2)
        self.present += [key, value]
        return key, value


def decode(model: Any, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> Outputs:
    """Returns the last token's logits, and the new cache."""
    cache = KvCache(past)
    causal = torch.arange(mask.shape[1], device=mask.device) <= positions[:, None, :, None]
    visible = causal & mask[:, None, None, :].bool()
    logits = model(ids, visible, positions, cache, logits_to_keep=1, return_dict=False)[0]
    return logits, *cache.present


class UNet(nn.Module):  # type: ignore[misc]
    def __init__(self, widths: tuple[int, ...] = (24, 48, 96, 192)) -> None:
        super().__init__()

        def block(inputs: int, outputs: int, stride: int = 1) -> Any:
            first = nn.Conv2d(inputs, outputs, 3, stride, padding=1)
            second = nn.Conv2d(outputs, outputs, 3, padding=1)
            norms = nn.GroupNorm(8, outputs), nn.GroupNorm(8, outputs)
            return nn.Sequential(first, norms[0], nn.SiLU(), second, norms[1], nn.SiLU())

        pairs = [(width, 2 * width) for width in widths[:-1]]
        self.stem = block(3, widths[0])
        self.down = nn.ModuleList(block(narrow, wide, 2) for narrow, wide in pairs)
        pairs.reverse()
        self.up = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 4, 2, 1) for narrow, wide in pairs)
        self.merge = nn.ModuleList(block(wide, narrow) for narrow, wide in pairs)
        self.head = nn.Conv2d(widths[0], 5, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        skipped = []
        for down in self.down:
            skipped.append(x)
            x = down(x)
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([up(x), skipped.pop()], dim=1))
        return self.head(x)


def minilm() -> Network:
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    return Network(transformers.BertModel(config, add_pooling_layer=False), encode)


def smollm2() -> Network:
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=catalog.SMOLLM2_LAYERS,
        num_attention_heads=9,
        num_key_value_heads=catalog.SMOLLM2_KV_HEADS,
        rms_norm_eps=1e-5,
        rope_parameters={"rope_type": "default", "rope_theta": 100_000.0},
        tie_word_embeddings=True,
    )
    return Network(transformers.LlamaForCausalLM(config), decode)


def vit_base() -> Network:
    config = transformers.ViTConfig(num_labels=1000)
    return Network(transformers.ViTForImageClassification(config), first_output)


def whisper_tiny_encoder() -> Network:
    from transformers.models.whisper import modeling_whisper  # type: ignore[import-not-found]

    config = transformers.WhisperConfig(d_model=384, encoder_layers=4, encoder_attention_heads=6)
    return Network(modeling_whisper.WhisperEncoder(config), first_output)


def wav2vec2_base() -> Network:
    return Network(transformers.Wav2Vec2Model(transformers.Wav2Vec2Config()), first_output)


def t5_small_encoder() -> Network:
    # T5 does not scale its attention scores, so it needs smaller weights.
    return Network(transformers.T5EncoderModel(transformers.T5Config()), encode, 0.5)


def vision(name: str, gain: float) -> Callable[[], Network]:
    return lambda: Network(torchvision.models.get_model(name), only_output, gain)


ARCHITECTURES: dict[str, Callable[[], Network]] = {
    "minilm": minilm,
    "resnet18": vision("resnet18", 1.2),
    "resnet50": vision("resnet50", 1.1),
    "vit_base": vit_base,
    "whisper_tiny_encoder": whisper_tiny_encoder,
    "efficientnet_b0": vision("efficientnet_b0", 1.5),
    "smollm2_step": smollm2,
    "smollm2_prompt": smollm2,
    "convnext_tiny": vision("convnext_tiny", 1),
    "mobilenet_v3_large": vision("mobilenet_v3_large", 1.27),
    "wav2vec2_base": wav2vec2_base,
    "unet": lambda: Network(UNet(), only_output),
    "t5_small_encoder": t5_small_encoder,
}


def randomise(network: Network) -> None:
    """Makes all tensors differ, since an exporter merges equal tensors and drops zero biases."""
    for name, tensor in network.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if tensor.squeeze().dim() > 1:
            tensor.normal_(0, network.gain * tensor[0].numel() ** -0.5)
        elif name.endswith(("weight", "running_var")):
            tensor.uniform_(0.8, 1.2)
        else:
            tensor.normal_(0, 0.1)


def build(model: Model) -> Network:
    torch.manual_seed(0)
    network = ARCHITECTURES[model.name.removesuffix("_f16")]()
    randomise(network)
    if model.precision == "f16":
        # Buffers, such as rotary frequencies, stay in f32, as they do in `from_pretrained`.
        for parameter in network.parameters():
            parameter.data = parameter.data.half()
    network.eval().requires_grad_(False)
    return network


def export(model: Model, file: str) -> None:
    # The exporter fixes a dimension whose example is 1, and the last case has none.
    inputs = model.inputs([*model.cases][-1])
    axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("sequence", max=512)}
    torch.onnx.export(
        build(model),
        tuple(map(torch.from_numpy, inputs.values())),
        file,
        input_names=[*inputs],
        dynamic_shapes=((axes,) * len(inputs),) if model.is_dynamic else None,
        external_data=False,
        # The newer exporter gives one bias to all convolutions of a tensor. In ResNet-18 their
        # sizes are equal, so only the results change, but ResNet-50's graph would be invalid.
        dynamo=model.name != "resnet50",
        verbose=False,
    )


if __name__ == "__main__":
    export(MODELS[sys.argv[1]], sys.argv[2])
