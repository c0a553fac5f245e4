"""MegEngine's operators in terms of the engine's. Importing a family adds it to `table.KINDS`."""

from . import arithmetic, indexing, layers, quantized, sequences, shapes, special, vision

__all__ = ["arithmetic", "indexing", "layers", "quantized", "sequences", "shapes", "special", "vision"]
