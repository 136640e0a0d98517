"""Runs IREE's VM tests. Fails if a test fails only on trunnion."""

import re
import sys
import tempfile
from pathlib import Path

import toolchain

from . import checkout, command
from .tally import Outcome, Tally, execute


def fault(function: str, outcome: Outcome) -> str:
    if not function.startswith("fail_"):
        return outcome.fault
    # Both runtimes print this after loading the module. A load error or a crash is not a pass.
    if "EXEC @" in outcome.stdout and not outcome.crashed:
        return "" if outcome.fault else "the function should have failed"
    return outcome.fault


def main() -> int:
    args = command.parser("vm-suite", __doc__).parse_args()
    programs = command.runners(args)
    tally = Tally(list(programs), args.verbose)
    assembler = toolchain.find("iree-as-module")
    with tempfile.TemporaryDirectory() as scratch:
        module = Path(scratch, "module.vmfb")
        for source in sorted(checkout.subdirectory("runtime/src/iree/vm/test").glob("*.vmasm")):
            compile_error = execute([assembler, source, f"--output={module}"]).fault
            for function in re.findall(r"^vm\.export @(?!__)(\S+)", source.read_text(), re.M):
                if not re.search(args.only, name := f"{source.stem}:{function}"):
                    continue
                if compile_error:
                    tally.not_compiled(name, compile_error)
                    continue
                flags = [f"--module={module}", f"--function={function}", f"--device={args.device}"]
                ends = {key: execute([*run, *flags]) for key, run in programs.items()}
                tally.ran(name, {key: fault(function, outcome) for key, outcome in ends.items()})
    return tally.print_summary("functions in IREE's tests of its VM")


if __name__ == "__main__":
    sys.exit(main())
