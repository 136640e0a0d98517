"""Gives arrays to a runtime's command line, and holds its results against expected ones."""

import tempfile
from pathlib import Path

import numpy as np

from workloads.workload import Array

from .tally import execute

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
    "uint4": ("i4", 4),
    "int2": ("i2", 2),
    "uint2": ("i2", 2),
}
_PREFIXES = {"i": "i", "u": "i", "f": "f", "c": "cf"}

# Those of `iree-run-module`. ONNX's own, 1e-7, is finer than the compiler's approximations.
_THRESHOLDS = {"float16": 1e-3, "bfloat16": 1e-2, "float32": 1e-4, "float64": 1e-4}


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


def write(array: Array, file: Path) -> str:
    """Saves the raw bytes, and gives the value of an `--input` that reads them."""
    file.write_bytes(_packed(array))
    return "x".join([*map(str, array.shape), _element(array)[0]]) + f"=@{file}"


def suffix(expected: Array) -> str:
    """That of the file to save a result in. Only `.npy` keeps the shape."""
    return ".bin" if expected.dtype.name in _EXTRA_TYPES else ".npy"


def difference(file: Path, expected: Array, rtol: float, atol: float) -> str:
    """How the saved result differs from `expected`, if it does."""
    if file.suffix == ".npy":
        actual = np.load(file)
    elif (size := file.stat().st_size) == len(_packed(expected)):
        actual = _unpacked(np.fromfile(file, np.uint8), expected)
    else:
        return f"it has {size} bytes, not {len(_packed(expected))}"
    # A module's integers have no sign, so `_element` tells none apart.
    if (actual.shape, _element(actual)) != (expected.shape, _element(expected)):
        return f"it is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    actual = actual.view(expected.dtype)
    if "int" in expected.dtype.name or expected.dtype == bool:
        matches = actual == expected
    else:
        atol = max(atol, _THRESHOLDS.get(expected.dtype.name, 0))
        with np.errstate(invalid="ignore"):
            wide = [side.astype(np.complex128) for side in (actual, expected)]
            matches = np.isclose(wide[0], wide[1], rtol, atol, equal_nan=True)
    if np.all(matches):
        return ""
    index = np.argmin(matches)
    return f"element {index} is {actual.flat[index]}, not {expected.flat[index]}"


def fault(
    program: list[str | Path], inputs: list[Array], outputs: list[Array], rtol: float, atol: float
) -> str:
    """What is wrong with the results, if anything. numpy is the judge of both runtimes."""
    with tempfile.TemporaryDirectory() as scratch:
        values = [write(x, Path(scratch, f"in{i}.bin")) for i, x in enumerate(inputs)]
        files = [Path(scratch, f"out{i}{suffix(y)}") for i, y in enumerate(outputs)]
        flags = [*(f"--input={value}" for value in values), *(f"--output=@{f}" for f in files)]
        if refusal := execute([*program, *flags]).fault:
            return refusal
        for index, (file, expected) in enumerate(zip(files, outputs, strict=True)):
            if wrong := difference(file, expected, rtol, atol):
                return f"result {index}: {wrong}"
    return ""
