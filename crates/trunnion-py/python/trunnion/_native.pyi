import os
from collections.abc import Sequence
from typing import Any, Final, Protocol, Self, TypeAlias, Unpack, final

import numpy as np
from numpy.typing import DTypeLike, NDArray
from typing_extensions import CapsuleType

from ._options import DeviceOptions

__all__ = [
    "VERSION",
    "CommandBuffer",
    "Completion",
    "Device",
    "Executable",
    "Function",
    "Kernel",
    "Recorder",
    "Slot",
    "Tensor",
    "compile",
    "devices",
    "executable_format",
    "load",
]

class _SupportsDLPack(Protocol):
    def __dlpack__(self) -> object: ...
    def __dlpack_device__(self) -> tuple[Any, int]: ...

_Array: TypeAlias = _SupportsDLPack | np.generic
_Axes: TypeAlias = int | Sequence[int]
_Value: TypeAlias = np.generic | bytes
_Input: TypeAlias = _Array | float | bytes | list[Any] | None

VERSION: Final[str]

@final
class Tensor:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def device(self) -> Device: ...
    def numpy(self) -> NDArray[Any]: ...
    def write(self, array: _Array) -> None: ...
    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> CapsuleType: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

@final
class Function:
    @property
    def name(self) -> str: ...
    def __call__(self, *inputs: _Input, donate: Sequence[int] | None = None) -> Any: ...

@final
class Device:
    def __new__(cls, name: str, **options: Unpack[DeviceOptions]) -> Self: ...
    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def architecture(self) -> str: ...
    @property
    def stream(self) -> int | None: ...
    def tensor(self, array: _Array, *, copy: bool = True) -> Tensor: ...
    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> Tensor: ...
    def can_run(self, image: bytes) -> bool: ...
    def load(self, image: bytes) -> Executable: ...
    def record(self) -> Recorder: ...
    def submit(self, commands: CommandBuffer, /, *arrays: _Array) -> Completion: ...
    def trim(self) -> None: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class Executable:
    def kernel(
        self,
        name: str,
        *,
        workgroup_size: _Axes | None = None,
        shared_memory: int = 0,
        cooperative: bool = False,
    ) -> Kernel: ...

@final
class Kernel: ...

@final
class Slot: ...

@final
class CommandBuffer: ...

@final
class Completion:
    def wait(self, timeout: float | None = None) -> None: ...

@final
class Recorder:
    def slot(self, size: int) -> Slot: ...
    def launch(
        self, kernel: Kernel, grid: _Axes, /, *arguments: Slot | _Array | _Value | None
    ) -> None: ...
    def copy(self, source: Slot | _Array, target: Slot | _Array) -> None: ...
    def fill(self, target: Slot | _Array, value: _Value) -> None: ...
    def barrier(self) -> None: ...
    def finish(self) -> CommandBuffer: ...

def devices() -> list[str]: ...
def executable_format(image: bytes) -> str: ...
def compile(
    source: str,
    device: Device | None,
    flags: Sequence[str],
    target: str | None,
    shapes: Sequence[tuple[str, Sequence[int]]],
    weights: str | None,
    kernels: str,
    precision: str,
    directory: os.PathLike[str] | None,
) -> tuple[bytes, list[str]]: ...
def load(
    module: str | bytes,
    devices: Sequence[Device],
    parameters: Sequence[tuple[str, str]],
    in_place: bool,
    mmap: bool,
    options: DeviceOptions,
) -> tuple[Device, list[Function]]: ...
