"""The plain values that the native extension returns."""

from typing import NamedTuple


class Port(NamedTuple):
    """An input or an output of a function. A field that the module does not record is `None`."""

    name: str | None

    dtype: str | None
    """The element type, as `Tensor.dtype` names it."""

    shape: tuple[int | str | None, ...] | None
    """A dynamic dimension is its name, such as `"batch"`, or `None` if it has no name."""


class KernelTime(NamedTuple):
    """The totals for all dispatches of one kernel in a `Profile`."""

    name: str

    node: str | None
    """The first ONNX node that the kernel runs for. Nodes that need the same code share one."""

    device: str

    dispatches: int

    seconds: float
