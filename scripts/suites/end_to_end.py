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

from . import checkout, checks, command
from .checks import File
from .modules import compiled
from .tally import NotCompiled

_PUBLIC_FUNCTION = re.compile(r"^\s*(?:func|util)\.func (?:public )?@([\w.$]+) ?\(\)", re.MULTILINE)

_TRAVELLING = ["__init__.py", "checks.py", "peer_checks.py", "tally.py"]
_LAUNCHER = """\
#!/usr/bin/env python3
import sys
from pathlib import Path

from suites.checks import run_packed

sys.exit(run_packed(Path(__file__).parent))
"""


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
    for part in "modules", "suites":
        (into / part).mkdir(parents=True, exist_ok=True)
    for name in _TRAVELLING:
        shutil.copy(Path(__file__).with_name(name), into / "suites")
    packed = []
    for file in files:
        inside = file.module and f"modules/{file.name.replace('/', '-')}.vmfb"
        if inside:
            shutil.copyfile(file.module, into / inside)
        packed.append(asdict(replace(file, module=inside)))
    (into / checks.MANIFEST).write_text(json.dumps({"device": device, "files": packed}))
    (into / "run").write_text(_LAUNCHER)
    (into / "run").chmod(0o755)
    print(f"packed {len(packed)} files; run them with: {into / 'run'} TRUNNION")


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
