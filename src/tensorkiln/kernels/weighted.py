"""Kernels for weighted sums of indexed rows. Channels are adjacent, and are covered by vectors of `widths`.

`source`, `points`, `weight` and `index` each come with the steps of their axes, as `<name>_step`.
"""

import contextlib
from collections.abc import Iterator
from typing import TypeAlias

from ..native.kernel import Kernel, kernel
from ..native.types import I32, I64, U64, Type
from ..native.values import Ptr, Val
from .space import shares, vector_steps

Widths: TypeAlias = tuple[int, ...]


def _at(k: Kernel, name: str, element: Type, *position: Val | int) -> Ptr:
    at = k.pointer(name, element)
    for axis, along in enumerate(position):
        at += k.size(f"{name}_step.{axis}") * along
    return at


@contextlib.contextmanager
def _span(k: Kernel, block: tuple[Val, Val]) -> Iterator[Val]:
    with k.loop(block[0], block[0] + block[1]) as position:
        yield position


@contextlib.contextmanager
def _taps(k: Kernel, real: Type, example: Val, point: Val) -> Iterator[tuple[Val, Ptr]]:
    """Each tap of a point: the row that it names, and where its weight is."""
    index, weight = _at(k, "index", I32, example, 0, point), _at(k, "weight", real, example, 0, point)
    with k.loop(0, k.size("taps")) as tap:
        yield index[tap * k.size("index_step.1")].to(I64), weight + tap * k.size("weight_step.1")


def _is_below(row: Val, count: Val) -> Val:
    """Whether `0 <= row < count`."""
    return row.to(U64) < count.to(U64)


def _total(vector: Val) -> Val:
    while (width := vector.type.lanes) > 1:
        vector = vector.shuffle(range(width // 2)) + vector.shuffle(range(width // 2, width))
    return vector


@kernel
def weighted_gather(k: Kernel, real: Type, widths: Widths) -> None:
    examples, points = shares(k, "examples", "point_count")
    with _span(k, examples) as example, _span(k, points) as point:
        for channel, lanes in vector_steps(k, k.size("channels"), widths):
            source = _at(k, "source", real, example) + channel
            total = k.variable(k.constant(0, real.times(lanes)))
            with _taps(k, real, example, point) as (row, weight), k.when(_is_below(row, k.size("rows"))):
                values = (source + row * k.size("source_step.1")).load(lanes)
                total.set(values.mul_add(weight.load(), total.get()))
            _at(k, "points", real, example, point)[channel] = total.get()


@kernel
def weighted_scatter(k: Kernel, real: Type, widths: Widths) -> None:
    """A job owns a block of rows and visits every point, so each sum has one order however jobs are cut."""
    examples, (first_row, rows) = shares(k, "examples", "rows")
    channels = k.size("channels")
    with _span(k, examples) as example:
        owned = _at(k, "source", real, example, first_row)
        for position, lanes in vector_steps(k, rows * channels, (k.lanes, 1)):
            owned[position] = k.constant(0, real.times(lanes))
        with k.loop(0, k.size("point_count")) as point:
            for channel, lanes in vector_steps(k, channels, widths):
                values = (_at(k, "points", real, example, point) + channel).load(lanes)
                with (
                    _taps(k, real, example, point) as (row, weight),
                    k.when(_is_below(row - first_row, rows)),
                ):
                    at = owned + channel + (row - first_row) * channels
                    at.store(values.mul_add(weight.load(), at.load(lanes)))


@kernel
def gather_dot(k: Kernel, real: Type, widths: Widths) -> None:
    examples, points = shares(k, "examples", "point_count")
    with _span(k, examples) as example, _span(k, points) as point:
        source, own = _at(k, "source", real, example), _at(k, "points", real, example, point)
        with _taps(k, real, example, point) as (row, weight):
            total = k.variable(k.constant(0, real))
            with k.when(_is_below(row, k.size("rows"))):
                other = source + row * k.size("source_step.1")
                for channel, lanes in vector_steps(k, k.size("channels"), widths):
                    products = (own + channel).load(lanes) * (other + channel).load(lanes)
                    total.set(total.get() + _total(products))
            weight.store(total.get())
