"""Pooling, and the sliding windows themselves."""

from tensorkiln.core.values import Value
from tensorkiln.ops import encoded
from tensorkiln.ops.convolution import symmetric_window
from tensorkiln.ops.pooling import adaptive_pool, average_pool, covering_window, max_pool
from tensorkiln.prims.window import Fold, Unfold, Window

from ...core.tensor.promotion import as_value
from ...tensor import Tensor, wrap
from ..layer_arguments import Lengths, choice, floating, per_axis, with_rank


def _window(
    op: str, size: Lengths, stride: Lengths | None, padding: Lengths, dilation: Lengths = 1
) -> Window:
    return symmetric_window(
        per_axis(op, "kernel_size", size, 2),
        per_axis(op, "stride", size if stride is None else stride, 2),
        per_axis(op, "padding", padding, 2),
        per_axis(op, "dilation", dilation, 2),
    )


def max_pool2d(
    inp: Tensor, kernel_size: Lengths, stride: Lengths | None = None, padding: Lengths = 0
) -> Tensor:
    """The largest element of each window. The stride defaults to the kernel size."""
    op = "max_pool2d"
    return wrap(max_pool(with_rank(op, as_value(inp), 4), _window(op, kernel_size, stride, padding)))


def avg_pool2d(
    inp: Tensor,
    kernel_size: Lengths,
    stride: Lengths | None = None,
    padding: Lengths = 0,
    mode: str = "average_count_exclude_padding",
) -> Tensor:
    """The mean of each window. With `mode="average"` the padding counts as zeros."""
    op = "avg_pool2d"
    mode = choice(op, "mode", mode, ("average_count_exclude_padding", "average", "max"))
    if mode == "max":
        return max_pool2d(inp, kernel_size, stride, padding)
    window = _window(op, kernel_size, stride, padding)
    return _average(with_rank(op, as_value(inp), 4), window, mode == "average")


def _average(x: Value, window: Window, count_padding: bool) -> Tensor:
    if isinstance(x, encoded.Encoded):
        return wrap(encoded.average_pool(x, window, count_padding))
    return wrap(average_pool(floating(wrap(x)), window, count_padding))


def _adaptive(op: str, x: Value, oshp: Lengths | Tensor, average: bool) -> Tensor:
    return wrap(adaptive_pool(op, with_rank(op, x, 4), per_axis(op, "oshp", oshp, 2), average))


def adaptive_max_pool2d(inp: Tensor, oshp: Lengths | Tensor) -> Tensor:
    """Max pooling to size `oshp`, with stride `in // out` and windows that reach the far edge."""
    return _adaptive("adaptive_max_pool2d", as_value(inp), oshp, average=False)


def adaptive_avg_pool2d(inp: Tensor, oshp: Lengths | Tensor) -> Tensor:
    """Average pooling to size `oshp`, with stride `in // out` and windows that reach the far edge."""
    op, x = "adaptive_avg_pool2d", as_value(inp)
    if isinstance(x, encoded.Encoded):
        return _average(
            x, covering_window(op, with_rank(op, x, 4).shape[2:], per_axis(op, "oshp", oshp, 2)), True
        )
    return _adaptive(op, floating(inp), oshp, average=True)


def sliding_window(
    inp: Tensor, kernel_size: Lengths, padding: Lengths = 0, stride: Lengths = 1, dilation: Lengths = 1
) -> Tensor:
    """Every window of (batch, channels, height, width), as (batch, channels, rows, columns, kh, kw)."""
    op = "sliding_window"
    window = _window(op, kernel_size, stride, padding, dilation)
    return wrap(Unfold(window)(with_rank(op, as_value(inp), 4)))


def sliding_window_transpose(
    inp: Tensor,
    output_size: Lengths,
    kernel_size: Lengths,
    padding: Lengths = 0,
    stride: Lengths = 1,
    dilation: Lengths = 1,
) -> Tensor:
    """Add windows, shaped as `sliding_window` gives them, back into images of `output_size`."""
    op = "sliding_window_transpose"
    fold = Fold(
        _window(op, kernel_size, stride, padding, dilation), per_axis(op, "output_size", output_size, 2)
    )
    return wrap(fold(with_rank(op, as_value(inp), 6)))
