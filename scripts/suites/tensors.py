"""Passes arrays to a runtime's CLI, and compares its results with the expected ones."""

import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .tally import Outcome, execute

Array = NDArray[Any]

# Each type that numpy lacks: the runtimes' name for it, and its width in bits.
_EXTRA_TYPES = {
    "bfloat16": ("bf16", 16),
    "float8_e4m3fn": ("f8E4M3FN", 8),
    "float8_e4m3fnuz": ("f8E4M3FNUZ", 8),
    "float8_e5m2": ("f8E5M2", 8),
    "float8_e5m2fnuz": ("f8E5M2FNUZ", 8),
    "float8_e8m0fnu": ("f8E8M0FNU", 8),
    "float4_e2m1fn": ("*4", 4),
    "int4": ("i4", 4),
    "uint4": ("ui4", 4),
    "int2": ("i2", 2),
    "uint2": ("ui2", 2),
}
# In a .npy file, bfloat16 is the only type of two opaque bytes. The others look alike.
_RAW_TYPES = _EXTRA_TYPES.keys() - {"bfloat16"}
_PREFIXES = {"i": "i", "u": "ui", "f": "f", "c": "cf"}

# The absolute tolerances of `iree-run-module`. ONNX's 1e-7 is below the compiler's accuracy.
_THRESHOLDS = {"float16": 1e-3, "bfloat16": 1e-2, "float32": 1e-4}


def is_supported(value: object) -> bool:
    """Whether the command line can pass this value."""
    return isinstance(value, np.ndarray) and (
        value.dtype.name in _EXTRA_TYPES
        or np.issubdtype(value.dtype, np.number)
        or value.dtype == bool
    )


def _element(array: Array) -> tuple[str, int]:
    if array.dtype == bool:
        return "i1", 8
    bits = 8 * array.itemsize
    return _EXTRA_TYPES.get(array.dtype.name) or (f"{_PREFIXES[array.dtype.kind]}{bits}", bits)


def _packed(array: Array) -> bytes:
    _, bits = _element(array)
    if bits >= 8:
        return array.tobytes()
    each = np.frombuffer(array.tobytes(), np.uint8)[:, None]
    low_bits = np.unpackbits(each, axis=1, count=bits, bitorder="little")
    return np.packbits(low_bits, bitorder="little").tobytes()


def _unpacked(data: Array, like: Array) -> Array:
    _, bits = _element(like)
    if bits < 8:
        each = np.unpackbits(data, count=like.size * bits, bitorder="little").reshape(-1, bits)
        data = np.packbits(each, axis=1, bitorder="little")
    return data.view(like.dtype).reshape(like.shape)


def _type(array: Array) -> str:
    return "x".join([*map(str, array.shape), _element(array)[0]])


def types(arrays: list[Array]) -> str:
    return ", ".join(map(_type, arrays))


def write(array: Array, file: Path) -> str:
    """Saves the raw bytes, and returns the value of an `--input` that reads them."""
    file.write_bytes(_packed(array))
    return f"{_type(array)}=@{file}"


def call(
    program: list[str | Path], inputs: list[Array], expected: list[Array]
) -> tuple[Outcome, list[Array | str]]:
    """Makes one call. A result that cannot be read as the expected type is returned as its type."""
    with tempfile.TemporaryDirectory() as scratch:
        values = [write(x, Path(scratch, f"in{i}.bin")) for i, x in enumerate(inputs)]
        command = [*program, *(f"--input={value}" for value in values)]
        is_raw = [array.dtype.name in _RAW_TYPES for array in expected]
        files = [Path(scratch, f"out{i}.{'bin' if raw else 'npy'}") for i, raw in enumerate(is_raw)]
        outcome = execute([*command, *(f"--output=@{file}" for file in files)])
        if outcome.fault:
            return outcome, []
        # A raw file states no type or shape, so a second call prints them.
        printed = execute(command).stdout if any(is_raw) else ""
        printed_types = re.findall(r"(?m)^result\[\d+\]: .*\n([^=\n]*)=", printed)
        results: list[Array | str] = []
        for index, (file, like) in enumerate(zip(files, expected, strict=True)):
            if not is_raw[index]:
                results.append(_load(file, like))
            elif printed_types[index].replace("si", "i") == _type(like):
                results.append(_unpacked(np.fromfile(file, np.uint8), like))
            else:
                results.append(printed_types[index])
        return outcome, results


def _load(file: Path, like: Array) -> Array | str:
    try:
        array: Array = np.load(file)
    except ValueError as error:
        return f"unreadable ({error})"
    is_bfloat16 = array.dtype == np.dtype("V2") and like.dtype.name == "bfloat16"
    return array.view(like.dtype) if is_bfloat16 else array


def type_difference(actual: Array | str, expected: Array) -> str:
    if isinstance(actual, str):
        return f"the type is {actual}, not {_type(expected)}"
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"the type is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    return ""


def difference(actual: Array | str, expected: Array, rtol: float, atol: float) -> str:
    """How a result differs from `expected`, if it does."""
    if (fault := type_difference(actual, expected)) or isinstance(actual, str):
        return fault
    if expected.dtype == bool:
        # Compared as bytes, since numpy would accept 255 for True.
        actual, expected = actual.view(np.uint8), expected.astype(np.uint8)
    if "int" in expected.dtype.name:
        matches = actual == expected
    else:
        atol = max(atol, _THRESHOLDS.get(expected.dtype.name, 0))
        with np.errstate(all="ignore"):
            wide = [side.astype(np.complex128) for side in (actual, expected)]
            matches = np.isclose(wide[0], wide[1], rtol, atol, equal_nan=True)
    if np.all(matches):
        return ""
    index = np.argmin(matches)
    return f"element {index} is {actual.flat[index]}, not {expected.flat[index]}"


def fault(
    program: list[str | Path], inputs: list[Array], outputs: list[Array], rtol: float, atol: float
) -> str:
    """Makes one call, and returns what is wrong, if anything. numpy compares for both runtimes."""
    outcome, results = call(program, inputs, outputs)
    for index, result in enumerate(results):
        if wrong := difference(result, outputs[index], rtol, atol):
            return f"result {index}: {wrong}"
    return outcome.fault
