"""Compiles models with the IREE compiler that is installed in this Python environment."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from . import _native
from ._arguments import File, as_list, existing_path, open_device
from ._native import Device


def compile(source: File, device: str | Device | None = None, flags: Sequence[str] = ()) -> bytes:
    """Compiles an ONNX or MLIR file. Returns the module, to pass to `load` or save as a `.vmfb`.

    This needs IREE's compiler: `pip install 'trunnion[compile]'`. Each of the compiler's warnings
    is issued as a `UserWarning`.

    Args:
        source: A file whose name ends in `.onnx`, or one that `iree-compile` reads.
        device: The device to compile for. The default is the best one that is present.
        flags: Extra flags for `iree-compile`. A flag replaces trunnion's flag of the same name.
    """
    path = existing_path(source)
    target = None if device is None else open_device(device)
    module, messages = _native.compile(path, target, as_list(flags), _compiler_directory())
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return module


def _compiler_directory() -> Path | None:
    """Returns where pip installed `iree-compile`. Only an activated environment has it on PATH."""
    from importlib import metadata  # Slow to import.

    try:
        files = metadata.files("iree-base-compiler") or []
    except metadata.PackageNotFoundError:
        return None
    scripts = (Path(file.locate()) for file in files if file.match("bin/iree-compile"))
    return next((script.parent for script in scripts if script.exists()), None)
