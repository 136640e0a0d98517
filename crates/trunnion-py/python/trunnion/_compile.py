"""Compiles models, with the compiler that is installed for this Python."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from . import _native
from ._arguments import File, existing, opened, several
from ._native import Device


def compile(source: File, device: str | Device | None = None, flags: Sequence[str] = ()) -> bytes:
    """Compiles an ONNX or MLIR file, and gives the module, for `load` or for a `.vmfb` file.

    It needs IREE's compiler: `pip install 'trunnion[compile]'`. Each of the compiler's warnings
    is issued as a `UserWarning`.

    Args:
        source: A file whose name ends in `.onnx`, or one that `iree-compile` reads.
        device: The device to compile for. The default is the best one that is present.
        flags: More flags for `iree-compile`. One replaces our own of the same name.
    """
    path, target = existing(source), None if device is None else opened(device)
    module, messages = _native.compile(path, target, several(flags), _compiler_folder())
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return module


def _compiler_folder() -> Path | None:
    """Where pip put the programs, which is not on PATH unless the environment is activated."""
    from importlib import metadata  # Slow to import.

    try:
        files = metadata.files("iree-base-compiler") or []
    except metadata.PackageNotFoundError:
        return None
    scripts = (Path(file.locate()) for file in files if file.match("bin/iree-compile"))
    return next((script.parent for script in scripts if script.exists()), None)
