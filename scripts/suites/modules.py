"""Compiles a suite's cases, and remembers each result, so that a run that is cut off resumes."""

import hashlib
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import toolchain
from workloads.workload import replace

from .tally import NotCompiled

# Processor time, so that a busy machine gives the same counts as an idle one.
LIMIT_SECONDS = 60
INTERRUPTIONS = {signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM}

SOURCE = "source.mlir"


def compiled(
    folder: Path, identity: str, flags: list[str], write_source: Callable[[Path], object]
) -> Path:
    """The module for a source that `identity` stands for. Raises NotCompiled if there is none."""
    recipe = "\n".join([version("iree-base-compiler"), *flags, identity])
    module = folder / "modules" / f"{hashlib.sha1(recipe.encode()).hexdigest()[:20]}.vmfb"
    refusal = module.with_suffix(".refusal")
    if not module.exists() and not refusal.exists():
        module.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=module.parent) as scratch:
            if reason := _attempt(Path(scratch), flags, write_source):
                replace(refusal, lambda file: file.write_text(reason))
            else:
                Path(scratch, "module").replace(module)
    if not module.exists():
        raise NotCompiled(refusal.read_text())
    return module


def _attempt(scratch: Path, flags: list[str], write_source: Callable[[Path], object]) -> str:
    """Gives the reason if it fails. An importer may crash too, so it runs in a fork."""

    def build() -> None:
        os.chdir(scratch)
        os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
        resource.setrlimit(resource.RLIMIT_CPU, (LIMIT_SECONDS, 2 * LIMIT_SECONDS))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        try:
            write_source(Path(SOURCE))
        except Exception as error:
            sys.exit(f"error: cannot import it: {error}")
        compiler = str(toolchain.find("iree-compile"))
        quietly = ["--mlir-disable-threading", "--mlir-print-op-on-diagnostic=false"]
        os.execv(compiler, [compiler, SOURCE, *flags, *quietly, "-o=module"])

    child = multiprocessing.get_context("fork").Process(target=build)
    child.start()
    child.join()
    if not child.exitcode:
        return ""
    if -child.exitcode in INTERRUPTIONS:
        raise subprocess.CalledProcessError(child.exitcode, "iree-compile")
    if -child.exitcode == signal.SIGXCPU:
        return f"it took over {LIMIT_SECONDS} s"
    lines = (scratch / "log").read_text(errors="replace").splitlines()
    errors = (line.partition("error: ")[2] for line in lines if "error: " in line)
    return next(errors, f"the compiler ended with status {child.exitcode}")[:300]
