"""The commonly used part of onnxruntime's interface, so that a program can switch its import."""

import dataclasses
import enum
import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._arguments import File, existing_path
from ._model import Recipe
from ._native import Device, devices
from ._numpy import dtype_of
from ._records import Port

Provider: TypeAlias = str | tuple[str, Mapping[str, Any]]

_CPU = "CPUExecutionProvider"
_DRIVERS = {
    "CUDAExecutionProvider": "cuda",
    "TensorrtExecutionProvider": "cuda",
    "ROCMExecutionProvider": "hip",
    "MIGraphXExecutionProvider": "hip",
}
_ONNX_TYPES = {"float32": "float", "float64": "double"}


class GraphOptimizationLevel(enum.IntEnum):
    """Has no effect: a model is always optimized."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Has no effect: independent kernels always overlap."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclasses.dataclass(slots=True)
class SessionOptions:
    """Only the count of threads has an effect. The other options only tune onnxruntime."""

    intra_op_num_threads: int = 0
    """How many threads the CPU uses, or 0 for the default."""

    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""


@dataclasses.dataclass(slots=True)
class RunOptions:
    """Has no effect. The options only tune onnxruntime."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""


@dataclasses.dataclass
class NodeArg:
    """An input or an output, as onnxruntime describes it."""

    name: str
    type: str
    shape: list[int | str | None]


def _node_arg(port: Port) -> NodeArg:
    dtype = port.dtype or ""
    element = _ONNX_TYPES.get(dtype, dtype.replace("_", ""))
    return NodeArg(port.name or "", f"tensor({element})", list(port.shape or ()))


def get_available_providers() -> list[str]:
    """Returns the names of onnxruntime's providers for the devices that are present."""
    present = {name.partition(":")[0] for name in devices()}
    return [provider for provider, driver in _DRIVERS.items() if driver in present] + [_CPU]


def _first_device(
    providers: Sequence[Provider], all_options: Sequence[Mapping[str, Any]]
) -> Device:
    """Opens the first provider's device that is present, or else the CPU, as onnxruntime does."""
    for index, provider in enumerate(providers):
        default_options = all_options[index] if index < len(all_options) else {}
        name, options = (provider, default_options) if isinstance(provider, str) else provider
        if name == _CPU:
            break
        reason: object = "trunnion has no such driver"
        if name in _DRIVERS:
            try:
                return Device(f"{_DRIVERS[name]}:{options.get('device_id', 0)}")
            except (LookupError, RuntimeError) as error:
                reason = error
        warnings.warn(f"{name} is not available: {reason}", stacklevel=3)
    return Device("cpu")


def _set_threads(count: int) -> None:
    """Opens the CPU with `count` threads. All the sessions of a process share those threads."""
    try:
        Device("cpu", threads=count)
    except ValueError as error:
        warnings.warn(f"intra_op_num_threads={count} is ignored: {error}", stacklevel=3)


class InferenceSession:
    """Runs an ONNX model through the interface of `onnxruntime.InferenceSession`.

    Args:
        path_or_bytes: An ONNX file or its contents, which are compiled and cached as by `load`.
        sess_options: The count of the CPU's threads.
        providers: The devices to try, in order. The default is the best device that is present.
        provider_options: A `device_id` for each provider.
    """

    __module__ = "trunnion"

    def __init__(
        self,
        path_or_bytes: File | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self._arguments = (path_or_bytes, sess_options, providers, provider_options)
        self._options = sess_options or SessionOptions()
        if self._options.intra_op_num_threads:
            _set_threads(self._options.intra_op_num_threads)
        chosen = [_first_device(providers, provider_options or ())] if providers else []
        if isinstance(path_or_bytes, bytes):
            with tempfile.TemporaryDirectory(prefix="trunnion-") as directory:
                path = os.path.join(directory, "model.onnx")
                with open(path, "wb") as file:
                    file.write(path_or_bytes)
                self._model = Recipe(path, True, chosen).load()
        else:
            self._model = Recipe(existing_path(path_or_bytes), True, chosen).load()
        self._function = self._model.main
        self._dtypes = {port.name or "": dtype_of(str(port.dtype)) for port in self._model.inputs}
        self._positions = {port.name: index for index, port in enumerate(self._model.outputs)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        """Returns the named outputs as new numpy arrays, or all outputs for `None`."""
        if input_feed.keys() != self._dtypes.keys():
            missing = [name for name in self._dtypes if name not in input_feed]
            unknown = [name for name in input_feed if name not in self._dtypes]
            problem = f"lacks {missing}" if missing else f"has the unknown {unknown}"
            raise ValueError(f"the input feed {problem}; the inputs are {list(self._dtypes)}")
        inputs = []
        for name, dtype in self._dtypes.items():
            value = input_feed[name]
            if isinstance(value, list):
                value = np.asarray(value, dtype)
            # A plain call would accept an integer of the same width and another signedness.
            elif isinstance(value, np.ndarray) and value.dtype != dtype:
                raise ValueError(f"input {name!r} must be {dtype}, but is {value.dtype}")
            inputs.append(value)
        try:
            wanted = [self._positions[name] for name in output_names] if output_names else None
        except KeyError as error:
            names = list(self._positions)
            raise ValueError(f"the model has no output {error}; its outputs are {names}") from None
        results = self._function(*inputs)
        if type(results) is not tuple:
            results = (results,)
        return [results[index].numpy() for index in wanted or range(len(results))]

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self._model.outputs]

    def get_providers(self) -> list[str]:
        """Returns the providers that stand for the session's device, followed by the CPU's."""
        own = self._model.device.name.partition(":")[0]
        return [provider for provider, driver in _DRIVERS.items() if driver == own] + [_CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        index = self._model.device.name.partition(":")[2]
        return {name: {} if name == _CPU else {"device_id": index} for name in self.get_providers()}

    def get_session_options(self) -> SessionOptions:
        return self._options

    def __reduce__(self) -> tuple[type["InferenceSession"], tuple[object, ...]]:
        return type(self), self._arguments
