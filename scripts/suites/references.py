"""Computes a real model's expected results with `transformers`, in the environment that has torch.

Writes inputs.npz, outputs.npz and model.onnx to a directory. For distilgpt2, which the `generate`
example exports by itself, it writes texts.json instead of model.onnx.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers  # type: ignore[import-not-found]

# These match the `generate` example.
CONTEXT, NEW_TOKENS = 128, 40
PROMPTS = [
    "The best way to learn a language is",
    "In 1969, they'd  paid \N{EURO SIGN}12.50 for the na\N{LATIN SMALL LETTER I WITH DIAERESIS}ve"
    " caf\N{LATIN SMALL LETTER E WITH ACUTE}'s menu.\n\n  Then",
]


def save(directory: Path, inputs: list[Any], outputs: list[Any]) -> None:
    for name, arrays in ("inputs", inputs), ("outputs", outputs):
        np.savez(directory / name, *map(np.asarray, arrays))


def export(directory: Path, model: Any, sample: Any) -> None:
    """Exports a model that has one input and one output."""
    (expected,) = model(sample).to_tuple()
    save(directory, [sample], [expected])
    # The newer exporter's optimiser attaches the wrong bias to one of ResNet's convolutions.
    torch.onnx.export(model, (sample,), directory / "model.onnx", opset_version=18, dynamo=False)


def resnet(directory: Path) -> None:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    y, x = np.mgrid[-1:1:224j, -1:1:224j]
    rings_and_stripes = np.stack([np.sin(20 * np.hypot(x, y)), np.sign(np.sin(9 * x)), x * y])
    export(directory, model, torch.tensor(rings_and_stripes[None], dtype=torch.float32))


def whisper(directory: Path) -> None:
    name, rate = "openai/whisper-tiny", 16_000
    model = transformers.WhisperModel.from_pretrained(name, attn_implementation="eager")
    seconds = np.arange(10 * rate) / rate
    chirp = np.sin(2 * np.pi * 200 * seconds**2)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(name)
    features = extractor(chirp, sampling_rate=rate, return_tensors="pt").input_features
    export(directory, model.encoder, features)


def distilgpt2(directory: Path) -> None:
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    texts = []
    for prompt in PROMPTS:
        given = tokenizer(prompt, return_tensors="pt")
        (ids,) = model.generate(**given, max_new_tokens=NEW_TOKENS, do_sample=False)
        text = tokenizer.decode(ids, skip_special_tokens=True)
        texts.append({"prompt": prompt, "ids": given.input_ids[0].tolist(), "text": text})
    (directory / "texts.json").write_text(json.dumps(texts))

    # One step, from the cache of all but the last token.
    whole = model(ids[None], use_cache=True)
    pairs = [torch.cat([layer.keys, layer.values]) for layer in whole.past_key_values.layers]
    padded = torch.nn.functional.pad(torch.stack(pairs), (0, 0, 0, CONTEXT - len(ids)))
    after = padded.permute(0, 3, 1, 2, 4).contiguous()
    before, last = after.clone(), len(ids) - 1
    before[:, last] = 0
    inputs = [ids[last:], np.arange(len(ids)), *before]
    save(directory, inputs, [whole.logits[0, last], *after])


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    with torch.no_grad():
        {"resnet-50": resnet, "whisper-tiny": whisper, "distilgpt2": distilgpt2}[sys.argv[1]](
            Path(sys.argv[2])
        )
