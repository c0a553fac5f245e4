"""Padding that repeats or mirrors the edge."""

from collections.abc import Sequence

from ..core.errors import ShapeError
from ..core.shapes import replace_axis
from ..core.values import Value
from ..prims.broadcast import broadcast_to
from ..prims.slicing import Concat, slice_axis


def pad_from_edge(x: Value, widths: Sequence[tuple[int, int]], mirror: bool) -> Value:
    """Extend each axis by its (before, after) widths: with the edge, or the mirror image about the edge."""
    for axis, (before, after) in enumerate(widths):
        if not (before or after):
            continue
        last = x.shape[axis] - 1
        if last < (max(before, after) if mirror else 0):
            raise ShapeError(
                f"pad: axis {axis} of length {last + 1} is too short to "
                f"{'reflect' if mirror else 'replicate'} by {(before, after)}"
            )
        sides = (range(before, 0, -1), range(last - 1, last - 1 - after, -1))
        edges = (range(1), range(last, last + 1))
        head, tail = (
            [broadcast_to(slice_axis(x, axis, part), replace_axis(x.shape, axis, width))] if width else []
            for part, width in zip(sides if mirror else edges, (before, after), strict=True)
        )
        x = Concat(axis)(*head, x, *tail)
    return x
