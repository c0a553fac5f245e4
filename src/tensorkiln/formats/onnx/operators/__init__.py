"""ONNX's operators on engine values, by family."""

from . import (
    control,
    elementwise,
    indexing,
    layers,
    products,
    quantized,
    recurrent,
    reductions,
    resampling,
    shapes,
    windows,
)
from .table import OPERATORS

__all__ = [
    "OPERATORS",
    "control",
    "elementwise",
    "indexing",
    "layers",
    "products",
    "quantized",
    "recurrent",
    "reductions",
    "resampling",
    "shapes",
    "windows",
]
