"""Normalizes the file and device arguments of `load` and `compile`."""

import os
from collections.abc import Iterable
from typing import Any, TypeAlias, Unpack

from ._native import Device
from ._options import DeviceOptions

File: TypeAlias = str | os.PathLike[str]


def existing_path(file: File) -> str:
    """Returns the path as a string. Raises an `OSError`, as `open` would, if it does not exist."""
    path = os.fspath(file)
    os.stat(path)
    return path


def open_device(device: str | Device, **options: Unpack[DeviceOptions]) -> Device:
    """Opens a device by name. For a `Device`, checks that the options match its own."""
    if isinstance(device, Device):
        return Device(device.name, **options) if options else device
    return Device(device, **options)


def as_list(value: object) -> list[Any]:
    """Converts an argument that is either one item or an iterable of items to a list."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
