"""Runs programs under NVIDIA's compute-sanitizer. Needs only Python."""

import os
import re
import shutil
import sys

# The only lines that compute-sanitizer prints when it finds no problem.
ALL_CLEAR = re.compile(r"=+ (COMPUTE-SANITIZER|(ERROR|RACECHECK|LEAK) SUMMARY: 0 .*)")


def command(*flags: str) -> list[str]:
    """The words that go before the program."""
    search = os.environ.get("PATH", "") + ":/usr/local/cuda/bin"
    if not (sanitizer := shutil.which("compute-sanitizer", path=search)):
        sys.exit("compute-sanitizer is not on PATH; it comes with the CUDA toolkit")
    return [sanitizer, "--error-exitcode=1", "--target-processes=all", *flags]


def is_report(line: str) -> bool:
    """Whether the line has a finding of the sanitizer, which may follow a test's name."""
    _, mark, words = line.rstrip().partition("========= ")
    return bool(mark) and not ALL_CLEAR.fullmatch(mark + words)
