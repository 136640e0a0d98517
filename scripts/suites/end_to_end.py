"""Runs IREE's end-to-end check tests. Fails if one fails on trunnion and not on the peer."""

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


def files(folder: Path, target: str, only: str) -> Iterator[File]:
    tests = checkout.folder("tests/e2e").resolve()
    for source, flags in checkout.check_tests(tests, target).items():
        name, text = str(source.relative_to(tests).with_suffix("")), source.read_text()
        if not re.search(only, name):
            continue
        functions, flags = _PUBLIC_FUNCTION.findall(text), [*toolchain.TARGETS[target], *flags]
        try:
            module = compiled(folder, text, flags, partial(shutil.copyfile, source))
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
    packing.write_launcher(into, "checks", "peer_checks")


def main() -> int:
    parser = command.parser("e2e", __doc__)
    add = parser.add_argument
    add("--pack", type=Path, metavar="DIR", help="run nothing, but fill DIR for another machine")
    args = parser.parse_args()
    found = files(args.folder.resolve(), args.target, args.only)
    if args.pack:
        pack(found, args.device, args.pack)
        return 0
    peer = not args.no_peer
    return checks.run(found, args.trunnion, args.device, peer=peer, verbose=args.verbose)


if __name__ == "__main__":
    sys.exit(main())
