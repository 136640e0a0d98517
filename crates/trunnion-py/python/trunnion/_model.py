"""Loads models."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Unpack

from . import _native
from ._arguments import File, as_list, existing_path, open_device
from ._native import Device, Function
from ._options import DeviceOptions


class Model:
    """A module that is loaded on a device. Each of the module's functions is an attribute.

    A model keeps its mutable globals between calls. Any thread may call a model, and the calls
    are serialized.
    """

    __module__ = "trunnion"

    device: Device
    """The device that the model runs on, or the first device if there are several."""

    functions: Mapping[str, Function]
    """All of the model's functions, including those whose names cannot be attributes."""

    def __init__(self, device: Device, functions: Sequence[Function]) -> None:
        by_name = {function.name: function for function in functions}
        vars(self).update(by_name, device=device, functions=MappingProxyType(by_name))

    def __getattr__(self, name: str) -> Function:
        names = ", ".join(vars(self).get("functions", ()))
        raise AttributeError(f"the model has no function {name!r}; it has: {names}")

    def __repr__(self) -> str:
        return f"<trunnion.Model on {self.device.name} with {', '.join(self.functions)}>"


def load(
    module: File | bytes,
    device: str | Device | Sequence[str | Device] | None = None,
    parameters: Mapping[str, File | Sequence[File]] | None = None,
    *,
    in_place: bool = True,
    mmap: bool = False,
    **options: Unpack[DeviceOptions],
) -> Model:
    """Loads a compiled module. A module is native code, so load only modules that you trust.

    Args:
        module: The path of a `.vmfb` file, or the file's contents. The file is read into memory,
            so it may be changed or deleted afterwards.
        device: The device to run on. The default is the best device that can run the module. Pass
            several for a module that places work on several devices.
        parameters: The weight files for each scope. They are also read into memory.
        in_place: Lets calls read their inputs without a copy, where device, layout and alignment
            allow. With `False`, each input that is not donated is copied, so a write that a
            function declares does not reach your array.
        mmap: Maps the files, so that processes share large weights on the CPU and unused weights
            are never read. The files must then not change while the model is alive.
        **options: The options for opening the devices, as for `Device`.
    """
    source = module if isinstance(module, bytes) else existing_path(module)
    scopes = (parameters or {}).items()
    files = [(scope, existing_path(file)) for scope, paths in scopes for file in as_list(paths)]
    devices = [] if device is None else [open_device(each, **options) for each in as_list(device)]
    return Model(*_native.load(source, devices, files, in_place, mmap, options))
