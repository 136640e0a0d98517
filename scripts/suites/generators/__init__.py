"""Generators of small random ONNX models, written from the specification of each operator."""

from . import chains, elementwise, indexing, layout, microsoft, networks, reductions
from .graph import GENERATORS

__all__ = [
    "GENERATORS",
    "chains",
    "elementwise",
    "indexing",
    "layout",
    "microsoft",
    "networks",
    "reductions",
]
