"""IREE's tests, which are read from a checkout of its repository."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

VARIABLE = "TRUNNION_IREE_CHECKOUT"

# IREE's name for the compiler behind each kind of target.
BACKENDS = {
    "cpu": "llvm-cpu",
    "cuda": "cuda",
    "hip": "rocm",
    "amdgpu": "rocm",
    "vulkan": "vulkan-spirv",
}


def subdirectory(inside: str) -> Path:
    root = os.environ.get(VARIABLE)
    if not root:
        sys.exit(f"set {VARIABLE} to a checkout of iree-org/iree")
    if not Path(root, inside).is_dir():
        sys.exit(f"{VARIABLE} is {root}, which has no {inside}")
    return Path(root, inside)


def _suites(build_file: Path) -> Iterator[dict[str, list[str]]]:
    """The arguments of each suite of check tests that a CMakeLists.txt declares."""
    call = r"iree_check_single_backend_test_suite\((.*?)\n *\)"
    for body in re.findall(call, build_file.read_text(), re.DOTALL):
        arguments: dict[str, list[str]] = {}
        values: list[str] = []
        for word in shlex.split(body, comments=True):
            if re.fullmatch("[A-Z_]+", word):
                values = arguments.setdefault(word, [])
            else:
                values.append(word.replace("\\", ""))
        yield arguments


def check_tests(tests: Path, target: str) -> dict[Path, list[str]]:
    """The files that IREE's CI runs on `target`'s backend, each with its shortest list of flags."""
    backend = BACKENDS[target.partition("-")[0]]
    found: dict[Path, list[str]] = {}
    for build_file in tests.rglob("CMakeLists.txt"):
        for suite in _suites(build_file):
            if suite["TARGET_BACKEND"] != [backend] or "DRIVER" not in suite:
                continue
            flags = suite.get("COMPILER_FLAGS", [])
            flags = [flag for flag in flags if not re.match("--iree-[a-z]+-target", flag)]
            # Some files are missing, since IREE's build generates them.
            for file in filter(Path.is_file, (build_file.parent / name for name in suite["SRCS"])):
                if re.search(r"^[^/\n]*\bcheck\.expect", file.read_text(), re.MULTILINE):
                    found[file] = min(found.get(file, flags), flags, key=len)
    return dict(sorted(found.items()))
