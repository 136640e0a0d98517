"""Compiles a suite's cases, and caches each result, so that an interrupted run can resume."""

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
from workloads.workload import write_atomically

from .tally import NotCompiled

# The limit is on CPU time, so that a busy machine gets the same results as an idle one.
LIMIT_SECONDS = 60
INTERRUPTIONS = {signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM}

SOURCE = "source.mlir"


def compiled(
    directory: Path, identity: str, flags: list[str], write_source: Callable[[Path], object]
) -> Path:
    """Returns the module, or raises NotCompiled. `identity` is the source's key in the cache."""
    recipe = "\n".join([version("iree-base-compiler"), *flags, identity])
    module = directory / "modules" / f"{hashlib.sha1(recipe.encode()).hexdigest()[:20]}.vmfb"
    compile_error = module.with_suffix(".error")
    if not module.exists() and not compile_error.exists():
        module.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=module.parent) as scratch:
            if reason := _attempt(Path(scratch), flags, write_source):
                write_atomically(compile_error, lambda file: file.write_text(reason))
            else:
                Path(scratch, "module").replace(module)
    if not module.exists():
        raise NotCompiled(compile_error.read_text())
    return module


def _attempt(scratch: Path, flags: list[str], write_source: Callable[[Path], object]) -> str:
    """Compiles in a forked child, since an importer may crash too. Returns the error, or ""."""

    def build() -> None:
        os.chdir(scratch)
        os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
        resource.setrlimit(resource.RLIMIT_CPU, (LIMIT_SECONDS, 2 * LIMIT_SECONDS))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        try:
            write_source(Path(SOURCE))
        except Exception as error:
            sys.exit(f"error: cannot import the source: {error}")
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
        return f"compiling took over {LIMIT_SECONDS} s"
    lines = (scratch / "log").read_text(errors="replace").splitlines()
    errors = (line.partition("error: ")[2] for line in lines if "error: " in line)
    return next(errors, f"the compiler ended with status {child.exitcode}")[:300]
