"""Loads models."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Unpack

from . import _native
from ._arguments import File, existing, opened, several
from ._native import Device, Function
from ._options import DeviceOptions


class Model:
    """A module that `load` has put on a device. Each of its functions is an attribute.

    It keeps its mutable globals between calls. Any thread may call it, and calls take turns.
    """

    __module__ = "trunnion"

    device: Device
    """The device that it runs on. Of several, the first."""

    functions: Mapping[str, Function]
    """All its functions, also those whose names cannot be attributes."""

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
    """Loads a `.vmfb` file, or its contents. A module is native code: trust it as a library.

    Args:
        module: The file is read, so it may change or go away afterwards.
        device: The default is the best one that can run the module. Give several for a module that
            places work on several.
        parameters: The files of weights for each scope. They are read too.
        in_place: Calls read their inputs where they lie, if device, layout and alignment allow.
            With `False`, each input that is not donated is copied, so a write that a function
            declares does not reach your array.
        mmap: Maps the files, so that processes share large weights on the CPU and unused weights
            are never read. The files must then not change while the model is alive.
        **options: The options for opening the devices, as for `Device`.
    """
    source = module if isinstance(module, bytes) else existing(module)
    scopes = (parameters or {}).items()
    files = [(scope, existing(file)) for scope, given in scopes for file in several(given)]
    devices = [] if device is None else [opened(each, **options) for each in several(device)]
    return Model(*_native.load(source, devices, files, in_place, mmap, options))
