"""A language model from Hugging Face, in a form whose KV cache can be updated in place."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, DynamicCache


class InPlaceCache(DynamicCache):
    """Writes each layer's new keys and values before the layer reads the cache.

    Each tensor is written once and its old values are never read, so a call can update it in place.
    """

    def __init__(self, tensors: Sequence[torch.Tensor], start: int, length: int) -> None:
        super().__init__()
        self.tensors, self.start, self.length = list(tensors), start, length

    def update(
        self, key: torch.Tensor, value: torch.Tensor, layer: int, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        rows = torch.cat([key, value]).permute(2, 0, 1, 3)
        self.tensors[layer] = self.tensors[layer].slice_scatter(rows, 0, self.start, self.length)
        both = self.tensors[layer].narrow(0, 0, self.length).permute(1, 2, 0, 3)
        return both[:1], both[1:]


class Decoder(torch.nn.Module):
    """Maps new tokens and the cache to the next token's logits and the updated cache."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def forward(
        self, tokens: torch.Tensor, positions: torch.Tensor, cache: list[torch.Tensor]
    ) -> tuple[torch.Tensor, ...]:
        """`positions` counts from 0 over the whole text, which ends with the new `tokens`."""
        length = positions.shape[0]
        start = length - tokens.shape[0]
        new = torch.arange(tokens.shape[0]) + start
        past = InPlaceCache(cache, start, length)
        logits = self.model(
            input_ids=tokens[None],
            position_ids=new[None],
            attention_mask=(positions <= new[:, None])[None, None],
            past_key_values=past,
            logits_to_keep=1,
        ).logits
        return logits[0, 0], *past.tensors


def export(name: str, context: int, onnx: Path) -> None:
    """Saves the model `name` with a cache that has room for `context` tokens.

    The cache has a tensor for each layer, of the shape (position, key or value, head, element).
    """
    decoder = Decoder(name).eval()
    config = decoder.model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    shape = context, 2, heads, config.hidden_size // config.num_attention_heads
    cache = [torch.zeros(shape) for _ in range(config.num_hidden_layers)]
    # The exporter would fix a dimension whose example is 1.
    inputs = torch.zeros(2, dtype=torch.int64), torch.arange(5), cache
    shapes = {0: "new"}, {0: "length"}, [{}] * len(cache)
    torch.onnx.export(decoder, inputs, onnx, dynamic_shapes=shapes, verbose=False)
