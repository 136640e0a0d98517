"""Times real models with trunnion, with PyTorch on an NVIDIA GPU and with onnxruntime on the CPU,
and checks trunnion's results. benchmarks/README.md describes the method."""

import argparse
import math
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cargo
from calls.cli import executable, positive
from calls.configs import DeviceConfig
from calls.engines import cores, nvidia_gpus
from pack import copy_stripped

from . import report
from .catalog import MODELS
from .packs import Pack, stripped_graph
from .report import IREE, ONNXRUNTIME, PYTORCH, TRUNNION, Row
from .session import Session

DEVICES = ["cuda", "vulkan", "cpu"]
DEFAULT_ENGINES = [TRUNNION, ONNXRUNTIME, PYTORCH]
GROUPS = {
    "default": [name for name, model in MODELS.items() if model.is_default],
    "extra": [name for name, model in MODELS.items() if not model.is_default],
}


def list_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    """Parses a comma-separated list. Only the part of a word before any colon must be a choice."""

    def parse(text: str) -> list[str]:
        words = [*dict.fromkeys(filter(None, text.split(",")))]
        if unknown := [word for word in words if word.partition(":")[0] not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]} is not one of {', '.join(choices)}")
        return words

    return parse


def thread_counts(text: str) -> list[int]:
    return [*dict.fromkeys(math.ceil(positive(word)) for word in text.split(","))]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cargo xtask bench models", description=__doc__)
    add = parser.add_argument
    groups = "; ".join(f"{group} is {', '.join(names)}" for group, names in GROUPS.items())
    add("--only", type=list_of([*GROUPS, *MODELS]), default="default", help=f"models: {groups}")
    engines = list_of([*DEFAULT_ENGINES, IREE])
    add("--engines", type=engines, default=",".join(DEFAULT_ENGINES), help="default: %(default)s")
    add("--iree", action="store_true", help="add the engine iree: modules with IREE's kernels")

    add = parser.add_argument_group("compiling").add_argument
    add("--pack", type=Path, metavar="DIR", help="instead of timing, add the models to this pack")
    add("--targets", type=list_of(DEVICES), help="such as cuda:sm_90,cpu:x86-64-v4,vulkan")
    add("--compiler", type=executable, help="the CLI that compiles (default: a release build)")
    add("--binary", type=executable, help="the CLI to time (default: the pack's, or the compiler)")
    add("--jobs", type=int, default=cores(), help="how many models compile at a time")

    add = parser.add_argument_group("timing").add_argument
    add("--devices", type=list_of(DEVICES), help="default: cpu, and cuda if it is present")
    add("--threads", type=thread_counts, default=f"1,{cores()}", help="default: %(default)s")
    add("--time", type=positive, default=0.3, help="seconds per timing (default: %(default)s)")
    add("--rounds", type=int, choices=range(1, 100), default=2, metavar="N", help="on the CPU")
    add("--timeout", type=positive, default=40, help="seconds per step (default: %(default)s)")
    add("--deadline", type=positive, default=math.inf, help="seconds for the whole run")
    add("--out", type=Path, metavar="DIR", help="save models.json and models.md after each timing")
    add("--profile", action="store_true", help="also save profiles.txt there")
    python = Path(sys.executable)
    add("--pytorch", type=Path, default=python, help="a Python that has PyTorch for CUDA")

    # `cargo xtask` passes the first two, and a pack's script passes the third.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "trunnion")
    add("--cache-dir", type=Path, default=cache, help=argparse.SUPPRESS)
    add("--torch", type=Path, default=python, help=argparse.SUPPRESS)
    add("--packed", type=Path, help=argparse.SUPPRESS)

    args = parser.parse_args()
    if args.profile and not args.out:
        parser.error("--profile needs --out")
    if args.pack and args.targets is None:
        parser.error("--pack needs --targets, which may be empty to update only the programs")
    args.only = [*dict.fromkeys(name for word in args.only for name in GROUPS.get(word, [word]))]
    args.engines += [IREE] * args.iree
    args.devices = args.devices or ["cpu", *(["cuda"] if nvidia_gpus() else [])]
    return args


def fill(pack: Pack, args: argparse.Namespace) -> bool:
    """Adds the selected modules to `pack`, and returns whether all of them compiled."""
    pack.add_suite()
    compiler = cargo.programs(args.compiler or args.binary, with_device_tests=False).trunnion
    if args.binary or not (args.compiler and pack.binary.exists()):
        copy_stripped(args.binary or compiler, pack.binary)
    # The CLI finds iree-compile on PATH.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    flags = {target.partition(":")[0]: f"--target={target}" for target in args.targets or []}
    if not args.pack:
        flags = {device: flags.get(device, f"--device={device}") for device in args.devices}
    jobs = []
    for name in args.only:
        pack.add_graph(name, stripped_graph(MODELS[name], args.torch, pack.cache))
        jobs += [
            (compiler, name, device, flag, kernels)
            for device, flag in flags.items()
            for kernels in (TRUNNION, IREE)
            if device in MODELS[name].devices and kernels in args.engines
        ]
    with ThreadPoolExecutor(max(args.jobs, 1)) as pool:
        return all(list(pool.map(lambda job: pack.add_module(*job), jobs)))


def measure(pack: Pack, scratch: Path, args: argparse.Namespace) -> bool:
    """Prints the table, and returns whether every timing succeeded."""
    rows = [
        Row(name, case, device, threads)
        for device in DEVICES
        for threads in (args.threads if device == "cpu" else [0])
        for name in args.only
        for case in MODELS[name].cases
        if device in args.devices and device in MODELS[name].devices
    ]
    if not rows:
        sys.exit("none of the selected models is timed on the selected devices")
    versions = {"cpu": DeviceConfig("local-task").hardware(), "gpu": "; ".join(nvidia_gpus())}
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
    session = Session(pack, scratch, rows, args, versions)
    session.run()
    session.save()
    print(f"\n{report.table(rows)}\n\n{'; '.join(f'{k}: {v}' for k, v in versions.items() if v)}")
    return not any(row.failures for row in rows)


def main() -> int:
    args = arguments()
    # An exit ends the workers, which do not receive this process group's signals.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory() as scratch:
        directory = args.packed or args.pack or Path(scratch, "pack")
        pack = Pack(directory.resolve(), args.cache_dir.resolve() / "models")
        is_complete = bool(args.packed) or fill(pack, args)
        if args.pack:
            size = sum(file.stat().st_size for file in args.pack.rglob("*") if file.is_file())
            print(f"{args.pack} has {size / 2**20:.1f} MiB; run its script `bench`")
            return 0 if is_complete else 1
        return 0 if measure(pack, Path(scratch), args) else 1
