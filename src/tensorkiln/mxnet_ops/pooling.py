"""Pooling."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..core.errors import ArgumentError, ShapeError
from ..core.primitive import Composite, Derivatives, Kept
from ..core.values import Shape, Value, scalar
from ..ops import pooling
from ..ops.arithmetic import constant_power
from ..prims import slicing
from ..prims.broadcast import Sum, broadcast_to
from ..prims.elementwise import equal, where
from ..prims.gather import Iota
from ..prims.pointwise import cast, widen
from ..prims.reduce import Mean, Min
from ..prims.shape import reshape
from ..prims.window import MaxPool, MaxPoolGrad, SumPool, Unfold, Window
from .layers import Layout, to_front, to_layout, window_of
from .table import define

# Up to this many taps, the search for each window's winner is one elementwise formula.
_UNROLLED_TAPS = 9


@dataclass(frozen=True)
class FirstMaxPool(Composite[Value]):
    """`MaxPool`, whose gradient goes only to the first of equal elements. Flat image areas have many."""

    window: Window

    def decompose(self, x: Value) -> Value:
        return MaxPool(self.window)(x)

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept((0,), (0,))

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [FirstMaxPoolGrad(self.window)(grad, args[0], out)]


@dataclass(frozen=True)
class FirstMaxPoolGrad(Composite[Value]):
    """Pixel numbers never tie, so `MaxPoolGrad` can route by the number of each window's winner."""

    window: Window

    def decompose(self, grad: Value, x: Value, out: Value) -> Value:
        window, wide, peaks = self.window, widen(x), widen(out)
        numbers = reshape(Iota(math.prod(x.shape[2:]), wide.dtype)(), (1, 1, *x.shape[2:]))
        values, places = (slicing.pad(part, window.padding, math.nan) for part in (wide, numbers))
        if math.prod(window.size) > _UNROLLED_TAPS:
            unfold = Unfold(Window(window.size, window.stride, window.dilation, ((0, 0),) * window.rank))
            won = equal(unfold(values), reshape(peaks, out.shape + (1,) * window.rank))
            winners = reshape(
                Min(tuple(range(x.ndim, won.ndim)))(where(won, unfold(places), math.inf)), out.shape
            )
        else:
            winners = scalar(-1, wide.dtype)
            for tap in reversed(list(itertools.product(*map(range, window.size)))):
                axes = zip(tap, window.stride, out.shape[2:], strict=True)
                spans = [range(at, at + (count - 1) * step + 1, step) for at, step, count in axes]
                value, place = (
                    slicing.Slice((*map(range, part.shape[:2]), *spans))(part) for part in (values, places)
                )
                winners = where(equal(value, peaks), place, winners)
        return cast(MaxPoolGrad(window)(widen(grad), broadcast_to(numbers, x.shape), winners), x.dtype)


@functools.lru_cache(maxsize=1024)
def _pooling_window(spatial: Shape, given: Window, convention: str) -> Window:
    """`given`, with padding at the far ends for the windows that the convention adds."""
    given.output("Pooling", given.size if convention == "same" and len(spatial) == given.rank else spatial)
    padding = []
    for length, size, stride, (width, _) in zip(
        spatial, given.size, given.stride, given.padding, strict=True
    ):
        room = length + 2 * width
        extra = -(room - size) % stride if convention == "full" else 0
        if convention == "same":
            extra = max((-(-room // stride) - 1) * stride + size - room, 0)
        padding.append((width, width + extra))
    return Window(given.size, given.stride, given.dilation, tuple(padding))


def _average(x: Value, given: Window, window: Window, count_padding: bool) -> Value:
    if count_padding and window != given:  # The padding that was asked for counts, but no overhang.
        x = slicing.pad(x, given.padding)
        overhang = tuple((0, after - before) for before, after in window.padding)
        window, count_padding = Window(window.size, window.stride, window.dilation, overhang), False
    return pooling.average_pool(x, window, count_padding)


def _pooling(
    data: Value,
    *,
    kernel: Shape = (),
    pool_type: Literal["avg", "lp", "max", "sum"] = "max",
    global_pool: bool = False,
    cudnn_off: bool = False,
    pooling_convention: Literal["full", "same", "valid"] = "valid",
    stride: Shape = (),
    pad: Shape = (),
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: Layout | None = None,
) -> Value:
    if data.ndim < 3:
        raise ShapeError(f"the input needs a batch, a channel and a spatial axis, but has shape {data.shape}")
    x = to_front(data, layout)
    if global_pool:
        if pool_type in ("avg", "sum"):
            return to_layout((Mean if pool_type == "avg" else Sum)(tuple(range(2, x.ndim)))(x), layout)
        kernel, stride, pad, pooling_convention = x.shape[2:], (), (), "valid"
    given = window_of(kernel, stride, (), pad)
    window = _pooling_window(x.shape[2:], given, pooling_convention)
    if pool_type == "max":
        found = FirstMaxPool(window)(x)
    elif pool_type == "avg":
        found = _average(x, given, window, count_include_pad is not False)
    elif pool_type == "sum":
        found = SumPool(window)(x)
    elif not p_value:
        raise ArgumentError("lp pooling needs a p_value")
    else:
        found = constant_power(SumPool(window)(constant_power(x, p_value)), 1 / p_value)
    return to_layout(found, layout)


define("Pooling _npx_pooling", _pooling)
define("Pooling_v1", _pooling)
