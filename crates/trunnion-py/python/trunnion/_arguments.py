"""The forms that files and devices may be given in."""

import os
from collections.abc import Iterable
from typing import Any, TypeAlias, Unpack

from ._native import Device
from ._options import DeviceOptions

File: TypeAlias = str | os.PathLike[str]


def existing(file: File) -> str:
    """The path, or Python's own exception for a file that is not there."""
    path = os.fspath(file)
    os.stat(path)
    return path


def opened(device: str | Device, **options: Unpack[DeviceOptions]) -> Device:
    """Opens a device by name. For a `Device`, checks that the options match its own."""
    if isinstance(device, Device):
        return Device(device.name, **options) if options else device
    return Device(device, **options)


def several(given: object) -> list[Any]:
    """A list, of an argument that may be one thing or many."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
