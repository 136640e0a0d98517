"""Release builds of this workspace."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
DEVICE_TESTS = {"conformance", "devices"}


def messages(*args: str) -> list[Any]:
    command = [os.environ.get("CARGO", "cargo"), *args]
    done = subprocess.run(command, cwd=ROOT, text=True, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        sys.exit(f"cargo {args[0]} failed")
    return [json.loads(line) for line in done.stdout.splitlines()]


def build(*, with_device_tests: bool) -> tuple[Path, dict[str, Path]]:
    """Gives the `trunnion` binary, and the device tests by the names `PACKAGE-TARGET`."""
    (workspace,) = messages("metadata", "--no-deps", "--format-version=1")
    names = {package["id"]: package["name"] for package in workspace["packages"]}
    selection = {"--package=trunnion-cli", "--bin=trunnion"}
    for package in workspace["packages"] if with_device_tests else []:
        # A software GPU's own tests need its set-up, which does not travel.
        for target in [] if package["name"].endswith("-sim") else package["targets"]:
            if target["kind"] == ["test"] and target["name"] in DEVICE_TESTS:
                selection |= {f"--package={package['name']}", f"--test={target['name']}"}
    built = messages("build", "--release", "--message-format=json-render-diagnostics", *selection)
    programs = {
        f"{names[message['package_id']]}-{message['target']['name']}": Path(message["executable"])
        for message in built
        if message.get("executable")
    }
    cli = programs.pop("trunnion-cli-trunnion")
    return cli, {name: path for name, path in programs.items() if path.parent.name == "deps"}
