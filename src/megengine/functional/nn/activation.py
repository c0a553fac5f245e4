"""Activation functions, softmax and dropout."""

from collections.abc import Sequence

from tensorkiln.core.errors import ArgumentError
from tensorkiln.core.shapes import check_axes
from tensorkiln.ops import dropout as engine_dropout
from tensorkiln.ops.losses import LogSumExp
from tensorkiln.prims import activations
from tensorkiln.prims.shape import reshape
from tensorkiln.prims.softmax import LogSoftmax, Softmax

from ...core.tensor.promotion import as_value, promote
from ...random import rng
from ...tensor import Tensor, wrap
from ..layer_arguments import floating


def relu(x: Tensor) -> Tensor:
    """`max(x, 0)`."""
    return wrap(activations.relu(as_value(x)))


def relu6(x: Tensor) -> Tensor:
    """`min(max(x, 0), 6)`."""
    return wrap(activations.relu6(as_value(x)))


def prelu(x: Tensor, y: Tensor | float) -> Tensor:
    """`x` where it is not negative, and `x * y` elsewhere."""
    return wrap(activations.prelu(*promote(x, y, floating=True)))


def leaky_relu(inp: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`inp` where it is not negative, and `inp * negative_slope` elsewhere."""
    return prelu(inp, negative_slope if isinstance(negative_slope, Tensor) else float(negative_slope))


def sigmoid(x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return wrap(activations.sigmoid(floating(x)))


def hsigmoid(x: Tensor) -> Tensor:
    """`relu6(x + 3) / 6`."""
    return wrap(activations.hard_sigmoid(floating(x)))


def hswish(x: Tensor) -> Tensor:
    """`x * hsigmoid(x)`."""
    return wrap(activations.hard_swish(floating(x)))


def silu(x: Tensor) -> Tensor:
    """`x * sigmoid(x)`."""
    return wrap(activations.silu(floating(x)))


def gelu(x: Tensor) -> Tensor:
    """`x` times the standard normal distribution function at `x`."""
    return wrap(activations.gelu(floating(x)))


def softplus(inp: Tensor) -> Tensor:
    """`log(1 + exp(inp))`, without overflow."""
    return wrap(activations.softplus(floating(inp)))


def logsigmoid(inp: Tensor) -> Tensor:
    """`log(sigmoid(inp))`, without underflow."""
    return wrap(activations.log_sigmoid(floating(inp)))


def softmax(inp: Tensor, axis: int | Sequence[int] | None = None) -> Tensor:
    """Exponentials that sum to one along `axis`: by default axis 0 at ranks 1 and 3, else axis 1."""
    x = floating(inp)
    if x.ndim == 0:
        x = reshape(x, (1,))
    if axis is None:
        axis = 0 if x.ndim in (1, 3) else 1
    return wrap(Softmax(check_axes("softmax", axis, x.shape))(x))


def logsoftmax(inp: Tensor, axis: int | Sequence[int]) -> Tensor:
    """The logarithm of `softmax`, without underflow."""
    x = floating(inp)
    return wrap(LogSoftmax(check_axes("logsoftmax", axis, x.shape))(x))


def logsumexp(inp: Tensor, axis: int | Sequence[int], keepdims: bool = False) -> Tensor:
    """`log(sum(exp(inp)))` along `axis`, without overflow."""
    x = floating(inp)
    axes = check_axes("logsumexp", axis, x.shape)
    out = LogSumExp(axes)(x)
    rest = tuple(length for index, length in enumerate(x.shape) if index not in axes)
    return wrap(out if keepdims else reshape(out, rest))


def dropout(inp: Tensor, drop_prob: float, training: bool = True) -> Tensor:
    """In training, zero each element with probability `drop_prob`, and divide the rest by `1 - drop_prob`."""
    if not 0 <= drop_prob < 1:
        raise ArgumentError(f"dropout: drop_prob must be at least 0 and below 1, not {drop_prob}")
    if not training or drop_prob == 0:
        return inp
    return wrap(engine_dropout.dropout(floating(inp), float(drop_prob), rng._stream.next_key()))
