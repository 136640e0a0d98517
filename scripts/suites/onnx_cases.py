"""The operator cases in the `onnx` wheel, as modules and arrays."""

import pickle
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from iree.compiler.tools.import_onnx import __main__ as importer
from onnx.helper import make_node

import toolchain
from workloads.workload import Array, once

from .modules import compiled
from .tally import NotCompiled

# The importer knows few operators in older versions.
OLDEST_OPSET = 17


@dataclass(frozen=True)
class Case:
    name: str
    model: bytes
    inputs: list[Any]
    outputs: list[Any]
    rtol: float
    atol: float

    def narrowed(self) -> "Case":
        """With 32-bit integers for the 64-bit inputs and outputs.

        The compiler's flag narrows what kernels read, but not the sizes that a function asks for.
        """
        model = onnx.load_from_string(self.model)
        graph, wide = model.graph, {onnx.TensorProto.INT64, onnx.TensorProto.UINT64}
        ends = [(value, True) for value in graph.input] + [(value, False) for value in graph.output]
        ends = [end for end in ends if end[0].type.tensor_type.elem_type in wide]
        for value, is_input in ends:
            graph.value_info.append(value)
            tensor, inner, outer = value.type.tensor_type, value.name, f"{value.name}_32"
            was, is_signed = tensor.elem_type, tensor.elem_type == onnx.TensorProto.INT64
            value.name = outer
            tensor.elem_type = onnx.TensorProto.INT32 if is_signed else onnx.TensorProto.UINT32
            if is_input:
                graph.node.insert(0, make_node("Cast", [outer], [inner], to=was))
            else:
                graph.node.append(make_node("Cast", [inner], [outer], to=tensor.elem_type))
        if not ends:
            return self
        return replace(
            self,
            name=f"{self.name} narrowed",
            model=model.SerializeToString(),
            inputs=list(map(_narrowed, self.inputs)),
            outputs=list(map(_narrowed, self.outputs)),
        )

    def module(self, folder: Path, target: str) -> Path:
        if not all(map(_is_numeric, [*self.inputs, *self.outputs])):
            raise NotCompiled("it takes or gives strings, sequences or optional values")
        flags = [*toolchain.TARGETS[target], "--iree-input-demote-f64-to-f32=false"]
        return compiled(folder, f"onnx {onnx.__version__} {self.name}", flags, self._write_source)

    def _write_source(self, source: Path) -> None:
        """What `iree-import-onnx` does, without starting Python again."""
        saved = source.with_suffix(".onnx")
        saved.write_bytes(self.model)
        args = [str(saved), f"--opset-version={OLDEST_OPSET}", "-o", str(source)]
        importer.main(importer.parse_arguments(args))


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OSU"


def _narrowed(value: Any) -> Any:
    if not _is_numeric(value) or value.dtype.kind not in "iu" or value.itemsize < 8:
        return value
    narrow = np.iinfo(f"{value.dtype.kind}4")
    return np.asarray(value.clip(narrow.min, narrow.max), narrow.dtype)


def _as_array(value: Any) -> Array | Any:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def _collect() -> list[Case]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        found = collect_testcases()
    cases = []
    for case in found:
        assert case.model and case.data_sets
        ((inputs, outputs),) = case.data_sets
        arrays = [[_as_array(value) for value in values] for values in (inputs, outputs)]
        name, model = case.name.removeprefix("test_"), case.model.SerializeToString()
        cases.append(Case(name, model, arrays[0], arrays[1], case.rtol, case.atol))
    return cases


def load(folder: Path) -> dict[str, Case]:
    """All cases by name. The wheel computes them, which takes seconds, so they are kept."""
    kept = folder / f"onnx-{onnx.__version__}.pickle"
    once(kept, lambda file: file.write_bytes(pickle.dumps(_collect())))
    return {case.name: case for case in pickle.loads(kept.read_bytes())}
