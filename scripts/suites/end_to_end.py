"""Runs IREE's end-to-end check tests. Fails if a test fails only on trunnion."""

import json
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import toolchain

from . import checkout, checks, command, packing
from .checks import File
from .modules import compiled
from .tally import NotCompiled

_PUBLIC_FUNCTION = re.compile(r"^\s*(?:func|util)\.func (?:public )?@([\w.$]+) ?\(\)", re.MULTILINE)


def files(directory: Path, target: str, only: str) -> Iterator[File]:
    tests = checkout.subdirectory("tests/e2e").resolve()
    for source, flags in checkout.check_tests(tests, target).items():
        name = str(source.relative_to(tests).with_suffix(""))
        text = source.read_text()
        if not re.search(only, name):
            continue
        functions = _PUBLIC_FUNCTION.findall(text)
        flags = [*toolchain.TARGETS[target], *flags]
        try:
            module = compiled(directory, text, flags, partial(shutil.copyfile, source))
            yield File(name, functions, str(module))
        except NotCompiled as reason:
            yield File(name, functions, "", str(reason))


def pack(files: Iterable[File], device: str, into: Path) -> None:
    (into / "modules").mkdir(parents=True, exist_ok=True)
    packed = []
    for file in files:
        inside = file.module and f"modules/{file.name.replace('/', '-')}.vmfb"
        if inside:
            shutil.copyfile(file.module, into / inside)
        packed.append(asdict(replace(file, module=inside)))
    (into / checks.MANIFEST).write_text(json.dumps({"device": device, "files": packed}))
    packing.write_launcher(into, "checks")


def main() -> int:
    parser = command.parser("e2e", __doc__)
    add = parser.add_argument
    add("--pack", type=Path, metavar="DIR", help="instead of running, write a pack to DIR")
    args = parser.parse_args()
    found = files(args.cache.resolve(), args.target, args.only)
    if args.pack:
        pack(found, args.device, args.pack)
        return 0
    return checks.run(
        found, args.trunnion, args.device, with_iree=args.with_iree, verbose=args.verbose
    )


if __name__ == "__main__":
    sys.exit(main())
