"""Linear layers, and plain and transposed convolutions."""

import math

from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.core.interpreter import stack
from tensorkiln.core.values import Shape, Value
from tensorkiln.ops.convolution import convolve, convolve_transposed, symmetric_window
from tensorkiln.prims.bilinear import WithBias
from tensorkiln.prims.matmul import MatMul
from tensorkiln.prims.shape import reshape
from tensorkiln.transforms.autocast import lowered
from tensorkiln.transforms.storage import store_as_filter

from ...core.tensor.promotion import as_value, promote
from ...tensor import Parameter, Tensor, wrap
from ..layer_arguments import Lengths, choice, floating, optional, per_axis, with_rank

_product = MatMul(False, True)
_product_with_bias = WithBias(_product)


def linear(inp: Tensor, weight: Tensor, bias: Tensor | None = None, compute_mode: str = "default") -> Tensor:
    """`inp @ weight.T + bias`, where `weight` is (out features, in features)."""
    x, w, b = as_value(inp), as_value(weight), optional(bias)
    if stack.get():
        x, w, b = lowered(x), lowered(w), None if b is None else lowered(b)
    if x.dtype != w.dtype:
        x, w = promote(wrap(x), wrap(w))
    shape, features = x.shape, w.shape
    if not shape or len(features) < 2 or shape[-1] != features[-1]:
        raise ShapeError(f"linear: input {shape} does not fit weight {features}, which is (out, in) features")
    flatten = len(shape) == 1 or len(shape) > len(features) == 2
    if flatten:
        x = reshape(x, (math.prod(shape[:-1]), shape[-1]))
    fuse = b is not None and b.shape == features[-2:-1] and b.dtype == x.dtype
    out = _product_with_bias(x, w, b) if fuse and b is not None else _product(x, w)
    if flatten:
        out = reshape(out, (*features[:-2], *shape[:-1], features[-2]))
    return wrap(out) if fuse or b is None else wrap(out) + wrap(b)


def _filter(op: str, weight: Tensor, rank: int, groups: int) -> tuple[Value, int]:
    """The weight with its group axis, if any, merged into the next; and the number of groups."""
    if isinstance(weight, Parameter):
        store_as_filter(weight, 2 if len(weight.value.shape) == rank + 3 else 1)
    w = floating(weight)
    if groups < 1:
        raise ArgumentError(f"{op}: groups must be positive, not {groups}")
    if w.ndim == rank + 2 and groups == 1:
        return w, 1
    if w.ndim == rank + 3 and groups > 1:  # As in MegEngine, the weight has the last word on how many.
        return reshape(w, (w.shape[0] * w.shape[1], *w.shape[2:])), w.shape[0]
    raise ShapeError(
        f"{op}: with groups={groups} the weight must have {rank + 2 + (groups > 1)} axes, but has shape "
        f"{w.shape}; a grouped weight has a first axis for the group, and then the channels of one group"
    )


def _convolve(
    op: str,
    rank: int,
    operands: tuple[Tensor, Tensor, Tensor | None],
    geometry: tuple[Lengths, Lengths, Lengths],
    groups: int,
    conv_mode: str = "cross_correlation",
    output_padding: Shape | None = None,
) -> Tensor:
    """`geometry` is (stride, padding, dilation). An `output_padding` makes the convolution transposed."""
    inp, weight, bias = operands
    choice(op, "conv_mode", conv_mode, ("cross_correlation",))
    x, (w, groups) = with_rank(op, floating(inp), rank + 2), _filter(op, weight, rank, groups)
    if rank < 3 and stack.get():
        x, w, bias = lowered(x), lowered(w), None if bias is None else wrap(lowered(as_value(bias)))
    if x.dtype != w.dtype:
        x, w = promote(wrap(x), wrap(w), floating=True)
    window = symmetric_window(
        w.shape[2:],
        per_axis(op, "stride", geometry[0], rank),
        per_axis(op, "padding", geometry[1], rank),
        per_axis(op, "dilation", geometry[2], rank),
    )
    channels = w.shape[0] if output_padding is None else w.shape[1] * groups
    b = optional(bias)
    if b is not None and (b.dtype != x.dtype or b.shape != (1, channels) + (1,) * rank):
        b = None  # Any other bias is added afterwards, by the usual rules of promotion and broadcasting.
    if output_padding is None:
        out = wrap(convolve(x, w, b, window, groups))
    else:
        out = wrap(convolve_transposed(x, w, b, window, groups, output_padding))
    return out + bias if b is None and bias is not None else out


def conv1d(
    inp: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Lengths = 1,
    padding: Lengths = 0,
    dilation: Lengths = 1,
    groups: int = 1,
    conv_mode: str = "cross_correlation",
    compute_mode: str = "default",
) -> Tensor:
    """Like `conv2d`, for input of shape (batch, channels, length) and a bias of shape (1, out, 1)."""
    if bias is not None and len(bias.shape) != 3:
        raise ShapeError(f"conv1d: the bias must have shape (1, out channels, 1), not {bias.shape}")
    return _convolve("conv1d", 1, (inp, weight, bias), (stride, padding, dilation), groups, conv_mode)


def conv2d(
    inp: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Lengths = 1,
    padding: Lengths = 0,
    dilation: Lengths = 1,
    groups: int = 1,
    conv_mode: str = "cross_correlation",
    compute_mode: str = "default",
) -> Tensor:
    """Cross-correlate (batch, channels, height, width) with `weight`, and add a bias of shape (1, out, 1, 1).

    The weight is (out, in, kh, kw), or with groups (groups, out per group, in per group, kh, kw).
    """
    return _convolve("conv2d", 2, (inp, weight, bias), (stride, padding, dilation), groups, conv_mode)


def conv3d(
    inp: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Lengths = 1,
    padding: Lengths = 0,
    dilation: Lengths = 1,
    groups: int = 1,
    conv_mode: str = "cross_correlation",
) -> Tensor:
    """Like `conv2d`, for input of shape (batch, channels, depth, height, width)."""
    return _convolve("conv3d", 3, (inp, weight, bias), (stride, padding, dilation), groups, conv_mode)


def conv_transpose2d(
    inp: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Lengths = 1,
    padding: Lengths = 0,
    output_padding: Lengths = 0,
    dilation: Lengths = 1,
    groups: int = 1,
    conv_mode: str = "cross_correlation",
    compute_mode: str = "default",
) -> Tensor:
    """The transpose of `conv2d`. `output_padding`, which is below the stride, lengthens the result.

    The weight is (in, out, kh, kw), or with groups (groups, in per group, out per group, kh, kw).
    """
    op = "conv_transpose2d"
    extra = per_axis(op, "output_padding", output_padding, 2)
    return _convolve(op, 2, (inp, weight, bias), (stride, padding, dilation), groups, conv_mode, extra)


def conv_transpose3d(
    inp: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Lengths = 1,
    padding: Lengths = 0,
    output_padding: Lengths = 0,
    dilation: Lengths = 1,
    groups: int = 1,
) -> Tensor:
    """Like `conv_transpose2d`, for input of shape (batch, channels, depth, height, width)."""
    op = "conv_transpose3d"
    extra = per_axis(op, "output_padding", output_padding, 3)
    return _convolve(op, 3, (inp, weight, bias), (stride, padding, dilation), groups, output_padding=extra)
