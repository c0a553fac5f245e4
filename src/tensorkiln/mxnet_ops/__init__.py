"""MXNet's operators, each defined once on the engine's values. `table` says how to read a definition."""

from . import (  # noqa: F401
    arithmetic,
    boxes,
    creation,
    custom,
    detection,
    images,
    layers,
    linalg,
    losses,
    normalization,
    numpy_arithmetic,
    numpy_arrays,
    pooling,
    products,
    rearranging,
    reductions,
    regions,
    sampling,
    selection,
    sequences,
    statistics,
    updates,
    warping,
)
from .attributes import as_text
from .table import OPERATORS, REQUIRED, Attributes, KeyedStream, Operator, Results, Run, lookup, namespace

__all__ = [
    "OPERATORS",
    "REQUIRED",
    "Attributes",
    "KeyedStream",
    "Operator",
    "Results",
    "Run",
    "as_text",
    "lookup",
    "namespace",
]
