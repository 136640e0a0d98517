"""The equivalent of the `generate` example for IREE's runtime. The prompt is already tokenized."""

import sys
from pathlib import Path

import iree.runtime as rt
import numpy as np

CACHE_SHAPE, END_OF_TEXT, NEW_TOKENS = (6, 128, 2, 12, 64), 50256, 40


def main() -> None:
    directory, device, ids = Path(sys.argv[1]), sys.argv[2], list(map(int, sys.argv[3:]))
    config = rt.Config(device=rt.get_device(device))
    module = rt.VmModule.mmap(config.vm_instance, str(directory / "step.vmfb"))
    step = rt.load_vm_modules(module, config=config)[-1].main_graph

    cache = list(np.zeros(CACHE_SHAPE, "f4"))
    new = np.array(ids)
    for _ in range(NEW_TOKENS):
        logits, *cache = step(new, np.arange(len(ids)), *cache)
        new = logits.to_host().argmax(keepdims=True)
        if new[0] == END_OF_TEXT:
            break
        ids.append(int(new[0]))
    tokens = (directory / "vocabulary.txt").read_text().split()
    sys.stdout.buffer.write(bytes.fromhex("".join(tokens[id] for id in ids)) + b"\n")


if __name__ == "__main__":
    main()
