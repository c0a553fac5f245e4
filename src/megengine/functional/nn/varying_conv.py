"""Convolutions whose taps or filters differ from place to place."""

from tensorkiln.core.errors import ShapeError
from tensorkiln.core.values import Shape, Value
from tensorkiln.ops import varying_conv
from tensorkiln.ops.convolution import symmetric_window
from tensorkiln.prims.shape import reshape
from tensorkiln.prims.window import Window
from tensorkiln.transforms.autocast import autocast

from ...core.tensor.promotion import as_value, promote
from ...tensor import Tensor
from ..layer_arguments import Lengths, choice, per_axis


def _window(
    op: str, size: Shape, stride: Lengths, padding: Lengths, dilation: Lengths, conv_mode: str
) -> Window:
    choice(op, "conv_mode", conv_mode, ("cross_correlation",))
    settings = {"stride": stride, "padding": padding, "dilation": dilation}
    return symmetric_window(size, *[per_axis(op, name, given, 2) for name, given in settings.items()])


def _ungrouped(op: str, w: Value, groups: int) -> tuple[Value, int]:
    """The weight with its group axis, if any, merged into the next; and the number of groups."""
    if w.ndim == 5:
        return reshape(w, (w.shape[0] * w.shape[1], *w.shape[2:])), w.shape[0]
    if w.ndim != 4 or groups != 1:
        raise ShapeError(
            f"{op}: the weight must be (groups, out per group, in per group, kh, kw), "
            f"or for one group (out, in, kh, kw); {w.shape} does not fit groups={groups}"
        )
    return w, 1


def _biased(out: Value, bias: Tensor | None) -> Tensor:
    return Tensor.wrap(out) if bias is None else Tensor.wrap(out) + bias


@autocast(None)
def local_conv2d(
    inp: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Lengths = 1,
    padding: Lengths = 0,
    dilation: Lengths = 1,
    conv_mode: str = "cross_correlation",
) -> Tensor:
    """Like `conv2d`, with a filter of its own for each output pixel.

    The weight is (groups, output height, output width, in per group, kh, kw, out per group).
    """
    x, w = promote(inp, weight, floating=True)
    if w.ndim != 7:
        raise ShapeError(
            "local_conv2d: the weight must be (groups, output height, output width, in per group, "
            f"kh, kw, out per group), not {w.shape}"
        )
    window = _window("local_conv2d", w.shape[4:6], stride, padding, dilation, conv_mode)
    return _biased(varying_conv.local_conv(x, w, window), bias)


@autocast(None)
def deformable_conv2d(
    inp: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor | None = None,
    stride: Lengths = 1,
    padding: Lengths = 0,
    dilation: Lengths = 1,
    groups: int = 1,
    conv_mode: str = "cross_correlation",
    compute_mode: str = "default",
) -> Tensor:
    """Like `conv2d`, with each tap of each output pixel moved by `offset` and scaled by `mask`.

    Per tap, `offset` has two channels, y then x, and `mask` has one. With several times as many,
    each part serves its own share of the input channels.
    """
    x, w, moves, scales = promote(inp, weight, offset, mask, floating=True)
    w, groups = _ungrouped("deformable_conv2d", w, groups)
    window = _window("deformable_conv2d", w.shape[2:], stride, padding, dilation, conv_mode)
    return _biased(varying_conv.deformable_conv(x, w, moves, scales, window, groups), bias)


@autocast(None)
def region_restricted_conv(
    inp: Tensor,
    weight: Tensor,
    rin: Tensor,
    rout: Tensor,
    bias: Tensor | None = None,
    stride: Lengths = 1,
    padding: Lengths = 0,
    dilation: Lengths = 1,
    groups: int = 1,
    conv_mode: str = "cross_correlation",
    compute_mode: str = "default",
) -> Tensor:
    """Like `conv2d`, but an output pixel sees only input pixels of its own region.

    `rin` and `rout` hold the integer regions of input and output, as (batch, height, width).
    """
    x, w = promote(inp, weight, floating=True)
    w, groups = _ungrouped("region_restricted_conv", w, groups)
    window = _window("region_restricted_conv", w.shape[2:], stride, padding, dilation, conv_mode)
    out = varying_conv.region_restricted_conv(x, w, as_value(rin), as_value(rout), window, groups)
    return _biased(out, bias)
