"""Padding with a number, or that repeats or mirrors the edge."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..core.errors import ShapeError
from ..core.primitive import Composite, Derivatives, Kept
from ..core.values import Shape, Value
from ..prims.broadcast import broadcast_to, sum_to
from ..prims.elementwise import add
from ..prims.slicing import Region, Slice, UpdateSlice, along, pad
from .whole import exported_whole


@exported_whole
def constant_pad(x: Value, widths: Sequence[tuple[int, int]], fill: float) -> Value:
    """`widths` has a (before, after) pair for each axis. At another size, those that are 0 may not be."""
    return pad(x, widths, fill)


@dataclass(frozen=True)
class _Edges(Composite[Value]):
    """`widths` has a (before, after) pair for each axis. With `mirror`, the edge itself is not repeated."""

    widths: tuple[tuple[int, int], ...]
    mirror: bool

    def _interior(self, padded: Shape) -> Region:
        return tuple(range(before, n - after) for n, (before, after) in zip(padded, self.widths, strict=True))

    def _borders(self, padded: Shape) -> Iterator[tuple[Region, Region]]:
        """Each strip of padding, and the strip that it copies. Later axes copy the corners too."""
        for axis, (inside, (before, after)) in enumerate(
            zip(self._interior(padded), self.widths, strict=True)
        ):
            if len(inside) <= (max(before, after) if self.mirror else 0) and (before or after):
                verb = "reflect" if self.mirror else "replicate"
                raise ShapeError(
                    f"pad: axis {axis} of length {len(inside)} is too short to {verb} by {(before, after)}"
                )
            first, last = inside.start, inside.stop - 1
            for edge, strip in (first, range(first)), (last, range(last + 1, padded[axis])):
                source = (
                    range(2 * edge - strip.start, 2 * edge - strip.stop, -1)
                    if self.mirror
                    else range(edge, edge + 1)
                )
                if strip:
                    yield along(padded, axis, strip), along(padded, axis, source)

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept()


@dataclass(frozen=True)
class EdgePad(_Edges):
    """Extend each axis with copies of its edge, or with its mirror image."""

    def decompose(self, x: Value) -> Value:
        out = pad(x, self.widths)
        for strip, source in self._borders(out.shape):
            out = UpdateSlice(strip)(out, broadcast_to(Slice(source)(out), tuple(map(len, strip))))
        return out

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [EdgeFold(self.widths, self.mirror)(grad)]


@dataclass(frozen=True)
class EdgeFold(_Edges):
    """The transpose of `EdgePad`: add each strip of padding to the one that it copied."""

    def decompose(self, x: Value) -> Value:
        for strip, source in reversed(list(self._borders(x.shape))):
            x = UpdateSlice(source)(
                x, add(Slice(source)(x), sum_to(Slice(strip)(x), tuple(map(len, source))))
            )
        return Slice(self._interior(x.shape))(x)

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [EdgePad(self.widths, self.mirror)(grad)]
