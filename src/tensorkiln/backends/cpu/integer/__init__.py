"""Lowering rules for 8-bit integers."""

from . import convolution, windows  # noqa: F401  (They register their rules.)
