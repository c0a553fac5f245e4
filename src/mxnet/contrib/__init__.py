"""Features that MXNet keeps outside its core."""

from . import amp, autograd, io, ndarray, onnx, symbol, tensorboard, text
from . import ndarray as nd
from . import symbol as sym

__all__ = ["amp", "autograd", "io", "nd", "ndarray", "onnx", "sym", "symbol", "tensorboard", "text"]
