"""Runs IREE's tests of its VM. Fails if one fails on trunnion and not on the peer."""

import re
import sys
import tempfile
from pathlib import Path

import toolchain

from . import checkout, command
from .tally import Ended, Tally, execute


def fault(function: str, ended: Ended) -> str:
    if not function.startswith("fail_"):
        return ended.fault
    # Both print this once the module is loaded, so a refusal or a crash is no pass.
    if "EXEC @" in ended.stdout and not ended.crashed:
        return "" if ended.fault else "it should have failed"
    return ended.fault


def main() -> int:
    args = command.parser("vm-suite", __doc__).parse_args()
    programs = command.runners(args)
    tally = Tally(list(programs), args.verbose)
    assembler = toolchain.find("iree-as-module")
    with tempfile.TemporaryDirectory() as scratch:
        module = Path(scratch, "module.vmfb")
        for source in sorted(checkout.folder("runtime/src/iree/vm/test").glob("*.vmasm")):
            refusal = execute([assembler, source, f"--output={module}"]).fault
            for function in re.findall(r"^vm\.export @(?!__)(\S+)", source.read_text(), re.M):
                if not re.search(args.only, name := f"{source.stem}:{function}"):
                    continue
                if refusal:
                    tally.not_compiled(name, refusal)
                    continue
                flags = [f"--module={module}", f"--function={function}", f"--device={args.device}"]
                ends = {key: execute([*run, *flags]) for key, run in programs.items()}
                tally.ran(name, {key: fault(function, ended) for key, ended in ends.items()})
    return tally.conclude("functions in IREE's tests of its VM")


if __name__ == "__main__":
    sys.exit(main())
