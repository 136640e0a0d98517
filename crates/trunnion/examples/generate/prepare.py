"""Downloads distilgpt2 from Hugging Face, and compiles one decoding step for the example.

    pip install torch transformers onnxscript 'iree-base-compiler==3.14.0'
    python prepare.py DIRECTORY [iree-compile FLAGS]

The default target is this machine's CPU. The model is by Hugging Face (Apache-2.0).
"""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

MODEL = "distilbert/distilgpt2"
CONTEXT = 128  # The maximum number of tokens in a text, including the prompt.
CHECKOUT = Path(__file__).resolve().parents[4]


class InPlaceCache(DynamicCache):
    """Writes each layer's new key and value before the layer reads the cache.

    Each tensor is written once and its old values are never read, so a step can update it in place.
    """

    def __init__(self, tensors: Sequence[torch.Tensor], position: torch.Tensor) -> None:
        super().__init__()
        self.tensors, self.position = list(tensors), position

    def update(
        self, key: torch.Tensor, value: torch.Tensor, layer: int, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        old, new = self.tensors[layer], torch.cat([key, value]).flatten(0, 2)
        rows = torch.arange(len(new)) * CONTEXT + self.position
        both = self.tensors[layer] = old.flatten(0, 2).index_put((rows,), new).view(old.shape)
        return both[:1], both[1:]


class Step(torch.nn.Module):
    """Maps a token, its position and the cache to the next token's logits and the updated cache.

    The cache is allocated for the whole context from the start. Shapes are therefore static, and
    trunnion records the command buffer only once.
    """

    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(MODEL, attn_implementation="eager")

    def empty_cache(self) -> list[torch.Tensor]:
        """Returns one tensor per layer, which holds the keys followed by the values."""
        config = self.model.config
        width = config.n_embd // config.n_head
        return [torch.zeros(2, config.n_head, CONTEXT, width) for _ in range(config.n_layer)]

    def forward(
        self, token: torch.Tensor, position: torch.Tensor, cache: list[torch.Tensor]
    ) -> tuple[torch.Tensor, ...]:
        is_seen, past = torch.arange(CONTEXT) <= position, InPlaceCache(cache, position)
        logits = self.model(
            input_ids=token[None],
            position_ids=position[None],
            attention_mask=torch.where(is_seen, 0.0, -1e9)[None, None, None],
            past_key_values=past,
        ).logits
        return logits[0, 0], *past.tensors


def export(onnx: Path) -> None:
    step = Step().eval()
    token, position = torch.zeros(1, dtype=torch.int32), torch.zeros(1, dtype=torch.int32)
    inputs = token, position, step.empty_cache()
    # The exporter's optimizer fails on this graph, and the compiler does that work anyway.
    torch.onnx.export(step, inputs, onnx, opset_version=18, verbose=False, optimize=False)


def write_vocabulary(file: Path) -> None:
    """Writes each token's bytes in hexadecimal, one token per line."""
    # GPT-2 encodes a printable byte as that character, and the other bytes as U+0100 and up.
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = [byte for byte in range(0x100) if byte not in printable]
    byte_of = {chr(byte): byte for byte in printable}
    byte_of |= {chr(0x100 + index): byte for index, byte in enumerate(others)}
    ids = AutoTokenizer.from_pretrained(MODEL).get_vocab()
    tokens = (bytes(byte_of[letter] for letter in token) for token in sorted(ids, key=ids.get))
    file.write_text("".join(f"{token.hex()}\n" for token in tokens))


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    directory = Path(sys.argv[1]).resolve()
    flags = sys.argv[2:]
    directory.mkdir(parents=True, exist_ok=True)
    write_vocabulary(directory / "vocabulary.txt")
    with tempfile.TemporaryDirectory() as scratch:
        onnx = Path(scratch, "step.onnx")
        export(onnx)
        command = ["compile", onnx, "--device=cpu", "-o", directory / "step.vmfb", "--", *flags]
        subprocess.run(["cargo", "run", "--quiet", "--", *command], cwd=CHECKOUT, check=True)


if __name__ == "__main__":
    main()
