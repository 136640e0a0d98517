"""Runs models compiled by IREE, and your own kernels, on the CPU and on GPUs.

model = trunnion.load("m.vmfb", device="local-task", parameters={"model": "m.safetensors"})
y = numpy.from_dlpack(model.main(x))
"""

from ._compile import compile
from ._model import Model, load
from ._native import (
    VERSION,
    CommandBuffer,
    Completion,
    Device,
    Executable,
    Function,
    Kernel,
    Recorder,
    Slot,
    Tensor,
    devices,
    executable_format,
)

__version__: str = VERSION
del VERSION

__all__ = [
    "CommandBuffer",
    "Completion",
    "Device",
    "Executable",
    "Function",
    "Kernel",
    "Model",
    "Recorder",
    "Slot",
    "Tensor",
    "compile",
    "devices",
    "executable_format",
    "load",
]
