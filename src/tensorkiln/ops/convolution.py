"""Convolutions of any rank, with symmetric padding and an optional bias."""

import functools

from ..core.errors import ArgumentError, ShapeError
from ..core.values import Shape, Value
from ..prims.bilinear import Bilinear, WithBias
from ..prims.conv import Conv, ConvTranspose
from ..prims.window import Window


@functools.lru_cache(maxsize=1024)
def symmetric_window(size: Shape, stride: Shape, padding: Shape, dilation: Shape | None = None) -> Window:
    """A window with the same padding before and after."""
    return Window(size, stride, dilation or (1,) * len(size), tuple((width, width) for width in padding))


def _apply(product: Bilinear, x: Value, weight: Value, bias: Value | None) -> Value:
    return product(x, weight) if bias is None else WithBias(product)(x, weight, bias)


def convolve(x: Value, weight: Value, bias: Value | None, window: Window, groups: int) -> Value:
    """Slide `weight`, which is (out, in per group, *taps), over `x`. `bias` broadcasts to the result."""
    return _apply(Conv(window, groups), x, weight, bias)


def convolve_transposed(
    x: Value, weight: Value, bias: Value | None, window: Window, groups: int, output_padding: Shape
) -> Value:
    """The transpose of `convolve`, where `weight` is (in, out per group, *taps).

    Several image sizes convolve to the size of `x`; `output_padding` is added to the smallest.
    """
    op = f"conv_transpose{window.rank}d"
    if x.ndim != weight.ndim or x.shape[1] != weight.shape[0]:
        raise ShapeError(f"{op}: input {x.shape} must have {weight.ndim} axes and {weight.shape[0]} channels")
    spatial = transposed_size(op, window, x.shape[2:], output_padding)
    return _apply(ConvTranspose(window, groups, spatial), x, weight, bias)


@functools.lru_cache(maxsize=1024)
def transposed_size(op: str, window: Window, counts: Shape, output_padding: Shape) -> Shape:
    """The spatial size that a transposed convolution makes of `counts`."""
    if not all(0 <= extra < stride for extra, stride in zip(output_padding, window.stride, strict=True)):
        raise ArgumentError(
            f"{op}: the stride {window.stride} must be positive and above the output padding {output_padding}"
        )
    axes = zip(
        counts, window.size, window.stride, window.dilation, window.padding, output_padding, strict=True
    )
    spatial = tuple(
        (count - 1) * stride + (size - 1) * dilation + 1 - sum(padding) + extra
        for count, size, stride, dilation, padding, extra in axes
    )
    if min(*spatial, *counts) < 1:
        raise ShapeError(f"{op}: an input of size {counts} with padding {window.padding} leaves no output")
    return spatial
