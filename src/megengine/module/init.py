"""Filling tensors with their first values."""

import math
from collections.abc import Sequence

import numpy as np

from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.core.values import concrete
from tensorkiln.ops.host import from_host

from ..core.tensor.promotion import as_value
from ..random import rng
from ..tensor import Parameter, Tensor

__all__ = [
    "calculate_correct_fan",
    "calculate_fan_in_and_fan_out",
    "calculate_gain",
    "fill_",
    "msra_normal_",
    "msra_uniform_",
    "normal_",
    "ones_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_GAINS = {
    **dict.fromkeys(["linear", "sigmoid", "conv1d", "conv2d", "conv3d"], 1),
    **dict.fromkeys(["conv_transpose1d", "conv_transpose2d", "conv_transpose3d"], 1),
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
}


def new_parameter(shape: Sequence[int], value: float = 0.0) -> Parameter:
    """A float32 parameter filled with `value`."""
    return Parameter(np.broadcast_to(np.float32(value), shape))


def _generator() -> "np.random.Generator":
    # Drawn on the host, so that building a model compiles no kernel. `megengine.random.seed` still decides.
    return np.random.default_rng(rng._stream.next_bits())


def fill_(tensor: Tensor, val: float) -> None:
    """Set every element to `val`."""
    number = concrete(as_value(val)).reshape(())
    tensor.value = from_host(np.broadcast_to(number, tensor.shape), tensor.value.dtype)


def zeros_(tensor: Tensor) -> None:
    """Set every element to 0."""
    fill_(tensor, 0)


def ones_(tensor: Tensor) -> None:
    """Set every element to 1."""
    fill_(tensor, 1)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> None:
    """Draw every element uniformly between `a` and `b`."""
    if not a < b:
        raise ArgumentError(f"uniform_: the lower bound {a} must be below the upper bound {b}")
    draws = _generator().random(tensor.shape, np.float32)
    tensor.value = from_host(np.asarray(draws * float(b - a) + float(a)), tensor.value.dtype)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> None:
    """Draw every element from a normal distribution."""
    draws = _generator().standard_normal(tensor.shape, np.float32)
    tensor.value = from_host(np.asarray(draws * float(std) + float(mean)), tensor.value.dtype)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on weights that makes up for `nonlinearity`. `param` is the slope of "leaky_relu"."""
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        if isinstance(slope, bool) or not isinstance(slope, int | float | np.number):
            raise ArgumentError(f"calculate_gain: the slope must be a number, not {param!r}")
        return math.sqrt(2 / (1 + slope**2))
    if nonlinearity not in _GAINS:
        raise ArgumentError(f"calculate_gain: {nonlinearity!r} is not one of leaky_relu, {', '.join(_GAINS)}")
    return _GAINS[nonlinearity]


def calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """How many inputs feed an output, and how many outputs an input. From rank 5, axis 0 counts groups."""
    shape = tuple(tensor.shape)
    if len(shape) < 2:
        raise ShapeError(f"fan-in and fan-out need a tensor with at least 2 axes, not shape {shape}")
    outputs, inputs, *taps = shape[1:] if len(shape) >= 5 else shape
    return inputs * math.prod(taps), outputs * math.prod(taps)


def calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    """The "fan_in" or the "fan_out" of `tensor`."""
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ArgumentError(f"the mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


def _xavier_deviation(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(calculate_fan_in_and_fan_out(tensor)), 1))


def _msra_deviation(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(max(calculate_correct_fan(tensor, mode), 1))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> None:
    """Draw uniformly, with deviation `gain * sqrt(2 / (fan_in + fan_out))`."""
    bound = math.sqrt(3) * _xavier_deviation(tensor, gain)
    uniform_(tensor, -bound, bound)


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> None:
    """Draw normally, with deviation `gain * sqrt(2 / (fan_in + fan_out))`."""
    normal_(tensor, 0.0, _xavier_deviation(tensor, gain))


def msra_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> None:
    """Draw uniformly, with deviation `calculate_gain(nonlinearity, a) / sqrt(fan)`."""
    bound = math.sqrt(3) * _msra_deviation(tensor, a, mode, nonlinearity)
    uniform_(tensor, -bound, bound)


def msra_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> None:
    """Draw normally, with deviation `calculate_gain(nonlinearity, a) / sqrt(fan)`."""
    normal_(tensor, 0.0, _msra_deviation(tensor, a, mode, nonlinearity))


def reset_layer(weight: Tensor, bias: Tensor | None, fan_in: int) -> None:
    """The default of linear and convolution layers: normal weights of variance `1 / fan_in`, and no bias."""
    normal_(weight, 0.0, 1 / math.sqrt(max(fan_in, 1)))
    if bias is not None:
        zeros_(bias)
