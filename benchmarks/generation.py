"""Times the chat example's greedy generation in f32, with trunnion, transformers and llama.cpp."""

import argparse
import importlib
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import torch
import transformers  # type: ignore[import-not-found]

import cargo

EXAMPLE = cargo.ROOT / "crates/trunnion/examples/generate"
QUESTION = (
    "I am writing a program that multiplies large matrices, and it is much slower than I expected. "
    "It uses three nested loops, and it runs on one core of a laptop. My friend says that caches "
    "and vector instructions matter, and that a graphics card could be faster still. Explain in "
    "detail what each of these things is, why it helps, and in which order I should try them."
)
NEW_TOKENS = 64


class Run(NamedTuple):
    text: str
    prompt_seconds: float  # Until the first new token.
    step_seconds: float  # For all the later tokens.


def timed(tokens: Iterator[int], tokenizer: Any) -> Run:
    start = time.perf_counter()
    first = next(tokens)
    middle = time.perf_counter()
    rest = [*itertools.islice(tokens, NEW_TOKENS - 1)]
    end = time.perf_counter()
    return Run(tokenizer.decode([first, *rest]), middle - start, end - middle)


def eager_tokens(model: Any, prompt: Sequence[int]) -> Iterator[int]:
    """The loop of `generate`, without its overhead."""
    tokens, cache = torch.tensor([prompt], device=model.device), None
    while True:
        output = model(tokens, past_key_values=cache, logits_to_keep=1)
        tokens, cache = output.logits.argmax(-1), output.past_key_values
        yield int(tokens)


def save_gguf(model: Any, tokenizer: Any, path: Path) -> None:
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    tokens = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    special = tokenizer.added_tokens_decoder
    kinds = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds[id in special] for id in range(len(tokens))])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        values = weight.numpy(force=True)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates adjacent elements of a head, and transformers its two halves.
            halves = values.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            values = halves.swapaxes(1, 2).reshape(values.shape)
        writer.add_tensor(f"{names[name.removesuffix('.weight')]}.weight", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def run_llama(program: Path, model: Path, prompt: str, threads: int) -> Run:
    flags = f"-n {NEW_TOKENS} -t {threads} -c 2048 -ctk f32 -ctv f32 --temp 0 -no-cnv --special"
    command: list[str | Path] = [program, "-m", model, "-p", prompt, *flags.split()]
    done = subprocess.run(
        [*command, "--no-display-prompt"], capture_output=True, text=True, check=True
    )
    prompt_ms, step_ms = re.findall(r"eval time = *([\d.]+) ms", done.stderr)
    return Run(done.stdout.removesuffix("\n\n"), float(prompt_ms) / 1e3, float(step_ms) / 1e3)


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask bench generate", description=__doc__)
    parser.add_argument("--cache-dir", type=Path, required=True, help="for the exported model")
    parser.add_argument("--llama", type=Path, help="llama.cpp's llama-completion, for the CPU")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--installed", action="store_true", help="time the installed package")
    parser.add_argument("--module", type=Path, help="the exported model, already compiled")
    args = parser.parse_args()

    scratch = tempfile.TemporaryDirectory()
    if not args.installed:
        cargo.python_package(Path(scratch.name))
    sys.path[:0] = [scratch.name, str(EXAMPLE)]
    trunnion, chat = map(importlib.import_module, ["trunnion", "chat"])
    device = trunnion.Device(args.device, threads=args.threads)
    ours = trunnion.load(args.module, device) if args.module else chat.load(args.cache_dir, device)

    torch.set_num_threads(args.threads)
    torch.set_grad_enabled(False)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(chat.MODEL, dtype=torch.float32)
    theirs.to(args.device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(chat.MODEL)
    messages = [{"role": "user", "content": QUESTION}]
    text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    prompt = tokenizer(text).input_ids

    engines: dict[str, Callable[[], Run]] = {
        "transformers": lambda: timed(eager_tokens(theirs, prompt), tokenizer),
        "trunnion": lambda: timed(chat.generate(ours, prompt), tokenizer),
    }
    if args.llama and args.device == "cpu":
        converted = Path(scratch.name, "model.gguf")
        save_gguf(theirs, tokenizer, converted)
        engines["llama.cpp"] = lambda: run_llama(args.llama, converted, text, args.threads)

    rounds = [{name: run() for name, run in engines.items()} for _ in range(1 + args.rounds)][1:]
    expected = rounds[0]["transformers"].text
    print(f"| engine | prompt of {len(prompt)} tokens, per s | {NEW_TOKENS - 1} steps, per s |")
    print("| --- | ---: | ---: |")
    for name in engines:
        texts, prompt_times, step_times = zip(*(each[name] for each in rounds), strict=True)
        if wrong := set(texts) - {expected}:
            sys.exit(f"{name} generated {wrong.pop()!r}, and not {expected!r}")
        prompt_rate = len(prompt) / statistics.median(prompt_times)
        step_rate = (NEW_TOKENS - 1) / statistics.median(step_times)
        print(f"| {name} | {prompt_rate:,.0f} | {step_rate:,.1f} |")


if __name__ == "__main__":
    main()
