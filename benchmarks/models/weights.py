"""Replaces a model's large weights with their statistics, and generates weights from those.

A stripped graph is small enough to copy to another machine. Every machine generates the same
weights from it, and both the compiler and onnxruntime read the generated ones.
"""

import gzip
import json
import math
import zlib
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from calls.graphs import set_external_data
from workloads.workload import Array

MODEL, WEIGHTS = "model.onnx", "weights.safetensors"
LARGEST_KEPT = 4096  # Elements. Biases and scales are no larger.
GENERATED_TYPES = {
    TensorProto.FLOAT: "F32",
    TensorProto.FLOAT16: "F16",
    TensorProto.INT8: "I8",
    TensorProto.UINT8: "U8",
}
SAFETENSORS_TYPES = GENERATED_TYPES | {TensorProto.INT32: "I32", TensorProto.INT64: "I64"}


def is_random(array: Array) -> bool:
    """Whether the values are like trained weights, and not like a mask's."""
    sample = array.ravel()[: 1 << 16].tobytes()
    return array.size > LARGEST_KEPT and len(zlib.compress(sample, 1)) > len(sample) / 8


def strip(source: Path, stripped: Path) -> None:
    model = onnx.load(source)
    for tensor in model.graph.initializer:
        if tensor.data_type in GENERATED_TYPES and is_random(
            array := numpy_helper.to_array(tensor)
        ):
            statistics = json.dumps([array.mean(dtype="f8"), array.std(dtype="f8")])
            empty = TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
            tensor.CopyFrom(empty)
            tensor.data_location = TensorProto.EXTERNAL
            tensor.doc_string = statistics
    stripped.write_bytes(gzip.compress(model.SerializeToString(), mtime=0))


def dtype_of(tensor: TensorProto) -> np.dtype:
    return helper.tensor_dtype_to_np_dtype(tensor.data_type)


def size_of(tensor: TensorProto) -> int:
    return math.prod(tensor.dims) * dtype_of(tensor).itemsize


def generate(tensor: TensorProto) -> Array:
    mean, deviation = json.loads(tensor.doc_string)
    rng = np.random.default_rng(zlib.crc32(tensor.name.encode()))
    values = rng.standard_normal(tuple(tensor.dims), np.float32)
    values *= deviation
    values += mean
    dtype = dtype_of(tensor)
    if dtype.kind != "f":
        values = values.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype, copy=False)


def restore(stripped: Path, directory: Path) -> None:
    """Writes WEIGHTS, with every initializer that a module may load, and MODEL, which reads it."""
    model = onnx.load_from_string(gzip.decompress(stripped.read_bytes()))
    tensors = [it for it in model.graph.initializer if it.data_type in SAFETENSORS_TYPES]
    # The format has no padding, so the tensors that keep their successors aligned come first.
    tensors.sort(key=lambda tensor: -math.gcd(size_of(tensor), 64))
    header = {}
    end = 0
    for tensor in tensors:
        start, end = end, end + size_of(tensor)
        dtype = SAFETENSORS_TYPES[tensor.data_type]
        header[tensor.name] = {
            "dtype": dtype,
            "shape": [*tensor.dims],
            "data_offsets": [start, end],
        }
    directory.mkdir()
    with (directory / WEIGHTS).open("wb") as file:
        text = json.dumps(header).encode()
        text += b" " * (-(len(text) + 8) % 64)
        file.write(len(text).to_bytes(8, "little") + text)
        for tensor in tensors:
            if tensor.data_location == TensorProto.EXTERNAL:
                set_external_data(tensor, directory / WEIGHTS, file.tell(), size_of(tensor))
                file.write(generate(tensor).data)
            else:
                file.write(numpy_helper.to_array(tensor).tobytes())
    (directory / MODEL).write_bytes(model.SerializeToString())
