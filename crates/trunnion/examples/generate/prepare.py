"""Downloads distilgpt2 from Hugging Face, and compiles it for the Rust example.

    pip install torch transformers onnxscript 'iree-base-compiler==3.14.0'
    python prepare.py DIRECTORY [iree-compile FLAGS]

The default target is this machine's CPU. The model is by Hugging Face (Apache-2.0).
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from decoder import export
from transformers import AutoTokenizer

MODEL = "distilbert/distilgpt2"
CONTEXT = 128  # The maximum number of tokens in a text, including the prompt.
CHECKOUT = Path(__file__).resolve().parents[4]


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
        export(MODEL, CONTEXT, onnx)
        command = ["compile", onnx, "--device=cpu", "-o", directory / "step.vmfb", "--", *flags]
        subprocess.run(["cargo", "run", "--quiet", "--", *command], cwd=CHECKOUT, check=True)


if __name__ == "__main__":
    main()
