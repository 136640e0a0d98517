"""Fetches distilgpt2 from Hugging Face, and compiles one step of it for the example.

    pip install torch transformers onnxscript 'iree-base-compiler[onnx]==3.14.0'
    python prepare.py FOLDER [FLAGS OF iree-compile]

Without flags it compiles for this machine's CPU. The model is by Hugging Face (Apache-2.0).
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

MODEL = "distilbert/distilgpt2"
CONTEXT = 128  # The most tokens in a text, prompt included.
THIS_CPU = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
]


class Step(torch.nn.Module):
    """Takes a token, its position and the cache, and gives the next token's logits and a new cache.

    The cache has room for the whole context from the start. So no shape changes from step to
    step, and trunnion records the work once.
    """

    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(MODEL, attn_implementation="eager")

    def empty_cache(self) -> torch.Tensor:
        """For each layer, the keys and then the values."""
        config = self.model.config
        width = config.n_embd // config.n_head
        return torch.zeros(config.n_layer, 2, config.n_head, CONTEXT, width)

    def forward(
        self, token: torch.Tensor, position: torch.Tensor, cache: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        places = torch.arange(CONTEXT + 1, dtype=torch.int32)
        # The model puts this token's key and value after the cache's last place.
        is_seen = (places < position) | (places == CONTEXT)
        past = DynamicCache((layer[:1], layer[1:]) for layer in cache)
        logits = self.model(
            input_ids=token[None],
            position_ids=position[None],
            attention_mask=torch.where(is_seen, 0.0, -1e9)[None, None, None],
            past_key_values=past,
        ).logits
        pairs = [[part[0, :, CONTEXT:] for part in (one.keys, one.values)] for one in past.layers]
        newest = torch.stack([torch.stack(pair) for pair in pairs])
        return logits[0, 0], torch.where(places[:CONTEXT, None] == position, newest, cache)


def export(source: Path, weights: Path) -> None:
    step = Step().eval()
    token, position = torch.zeros(1, dtype=torch.int32), torch.zeros(1, dtype=torch.int32)
    with tempfile.TemporaryDirectory() as scratch:
        onnx = Path(scratch, "step.onnx")
        inputs = token, position, step.empty_cache()
        torch.onnx.export(step, inputs, onnx, opset_version=18, verbose=False)
        flags = ["--externalize-params", f"--save-params-to={weights}"]
        subprocess.run(["iree-import-onnx", onnx, *flags, "-o", source], check=True)


def write_vocabulary(file: Path) -> None:
    """Writes each token's bytes in hexadecimal, a line each."""
    # GPT-2 spells a byte as that character if it is printable, and as one from U+0100 on if not.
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
    folder, flags = Path(sys.argv[1]), sys.argv[2:] or THIS_CPU
    folder.mkdir(parents=True, exist_ok=True)
    source = folder / "step.mlir"
    export(source, folder / "weights.irpa")
    write_vocabulary(folder / "vocabulary.txt")
    subprocess.run(["iree-compile", source, *flags, "-o", folder / "step.vmfb"], check=True)


if __name__ == "__main__":
    main()
