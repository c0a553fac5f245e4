"""Convolutions of quantized tensors."""

import math
from typing import Any, cast

from tensorkiln.core.encoding import Encoding, QuantizationError
from tensorkiln.core.errors import ShapeError
from tensorkiln.core.values import Shape, Value
from tensorkiln.ops import encoded
from tensorkiln.ops.convolution import symmetric_window, transposed_size
from tensorkiln.ops.quantized import Activation
from tensorkiln.prims import activations
from tensorkiln.prims.broadcast import broadcast_to
from tensorkiln.prims.conv import Conv, ConvTranspose
from tensorkiln.prims.shape import reshape
from tensorkiln.prims.slicing import Slice
from tensorkiln.prims.window import Window

from ..core.tensor.dtype import encoding_in
from ..core.tensor.promotion import as_value
from ..tensor import Tensor, wrap
from .layer_arguments import Lengths, choice, optional, per_axis, with_rank
from .nn.convolution import conv2d

__all__ = ["batch_conv_bias_activation", "conv_bias_activation", "conv_transpose2d"]

_ON_FLOATS = {"relu": activations.relu, "h_swish": activations.hard_swish, "sigmoid": activations.sigmoid}


def activation_named(op: str, nonlinear_mode: Any) -> Activation:
    return cast(Activation, choice(op, "nonlinear_mode", nonlinear_mode, ("identity", *_ON_FLOATS)))


def output_encoding(op: str, dtype: Any) -> Encoding | None:
    """None stands for the int32 sums."""
    if dtype is not None and encoding_in(dtype) is None:
        raise QuantizationError(f"{op}: dtype must be a quantized one, such as qint8(scale), not {dtype}")
    return encoding_in(dtype)


def _filters(op: str, w: Value, groups: int, conv_mode: str, leading: int = 0) -> tuple[Value, int]:
    """The weight as (out, in, kh, kw), with earlier axes merged into the first; and the group count."""
    if w.ndim != leading + 4 + (groups > 1) or groups < 1:
        raise ShapeError(
            f"{op}: with groups={groups}, a weight of shape {w.shape} has the wrong number of axes"
        )
    if choice(op, "conv_mode", conv_mode, ("cross_correlation", "convolution")) == "convolution":
        w = Slice((*map(range, w.shape[:-2]), *[range(size - 1, -1, -1) for size in w.shape[-2:]]))(w)
    groups = math.prod(w.shape[:-4])
    return reshape(w, (groups * w.shape[-4], *w.shape[-3:])), groups


def _window(op: str, size: Shape, stride: Lengths, padding: Lengths, dilation: Lengths) -> Window:
    given = {"stride": stride, "padding": padding, "dilation": dilation}
    return symmetric_window(size, *[per_axis(op, name, lengths, 2) for name, lengths in given.items()])


def conv_bias_activation(
    inp: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dtype: Any = None,
    stride: Lengths = 1,
    padding: Lengths = 0,
    dilation: Lengths = 1,
    groups: int = 1,
    nonlinear_mode: str = "identity",
    conv_mode: str = "cross_correlation",
    compute_mode: str = "default",
) -> Tensor:
    """`conv2d` and an activation: "identity", "relu", "h_swish" or "sigmoid".

    The bias is `qint32`, with the product of the other two scales. So is the result, unless `dtype` is given.
    If all operands are floats, the result is too.
    """
    op = "conv_bias_activation"
    x, w, activation = with_rank(op, as_value(inp), 4), as_value(weight), activation_named(op, nonlinear_mode)
    if not (encoded.encoding_of(x) or encoded.encoding_of(w) or encoding_in(dtype)):
        out = conv2d(inp, weight, bias, stride, padding, dilation, groups, conv_mode, compute_mode)
        return out if activation == "identity" else wrap(_ON_FLOATS[activation](out.value))
    w, groups = _filters(op, w, groups, conv_mode)
    conv = Conv(_window(op, w.shape[2:], stride, padding, dilation), groups)
    return wrap(encoded.multiply(conv, x, w, optional(bias), output_encoding(op, dtype), activation))


def batch_conv_bias_activation(
    inp: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dtype: Any = None,
    stride: Lengths = 1,
    padding: Lengths = 0,
    dilation: Lengths = 1,
    groups: int = 1,
    nonlinear_mode: str = "identity",
    conv_mode: str = "cross_correlation",
    compute_mode: str = "default",
) -> Tensor:
    """Like `conv_bias_activation`, where the first axis of `weight` has a filter for each image."""
    op = "batch_conv_bias_activation"
    x, b = with_rank(op, as_value(inp), 4), optional(bias)
    images, channels, *spatial = x.shape
    if weight.shape[:1] != (images,) or not images:
        raise ShapeError(f"{op}: weight {weight.shape} must have a filter for each image of input {x.shape}")
    w, groups = _filters(op, as_value(weight), groups, conv_mode, leading=1)
    outputs = w.shape[0] // images
    if b is not None:
        b = with_rank(op, b, 4)
        b = reshape(broadcast_to(b, (images, outputs, *b.shape[2:])), (1, images * outputs, *b.shape[2:]))
    conv = Conv(_window(op, w.shape[2:], stride, padding, dilation), groups)
    x, activation = reshape(x, (1, images * channels, *spatial)), activation_named(op, nonlinear_mode)
    out = encoded.multiply(conv, x, w, b, output_encoding(op, dtype), activation)
    return wrap(reshape(out, (images, outputs, *out.shape[2:])))


def conv_transpose2d(
    inp: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    dtype: Any = None,
    stride: Lengths = 1,
    padding: Lengths = 0,
    output_padding: Lengths = 0,
    dilation: Lengths = 1,
    groups: int = 1,
    conv_mode: str = "cross_correlation",
    compute_mode: str = "default",
) -> Tensor:
    """The transposed convolution, with the dtypes of `conv_bias_activation`."""
    op = "conv_transpose2d"
    x, (w, groups) = with_rank(op, as_value(inp), 4), _filters(op, as_value(weight), groups, conv_mode)
    window = _window(op, w.shape[2:], stride, padding, dilation)
    spatial = transposed_size(op, window, x.shape[2:], per_axis(op, "output_padding", output_padding, 2))
    product = ConvTranspose(window, groups, spatial)
    return wrap(encoded.multiply(product, x, w, optional(bias), output_encoding(op, dtype)))
