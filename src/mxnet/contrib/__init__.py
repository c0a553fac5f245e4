"""Features that MXNet keeps outside its core."""

from . import amp, io, onnx, text

__all__ = ["amp", "io", "onnx", "text"]
