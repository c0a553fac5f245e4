"""The instructions that add several products to each 32-bit lane, and the register tile built on them."""

from collections.abc import Sequence
from typing import NamedTuple

from ...native.builder import Function, Variable
from ...native.target import Target
from ...native.types import I8, I16, I32, U8, Type
from ...native.values import Ptr, Val

# Steps of a tile's loop, to a multiple of which depths are padded.
UNROLL = 2


class Dot(NamedTuple):
    """Each lane multiplies 32 bits of `element`s by as many weights. Without a `feature`, it is plain IR."""

    element: Type
    feature: str | None = None
    intrinsic: str = ""
    lanes: int = 0
    # Whether every run of the tests on x86 covers it. The others check themselves on first use.
    is_tested: bool = True
    # An instruction that first adds pairs of products in 16 bits. It saturates, so only some weights suit.
    pairs_first: str = ""

    @property
    def unit(self) -> int:
        """Products per lane."""
        return 32 // self.element.bits

    def shift(self, source: Type) -> int:
        """What `operand` adds to a stored byte."""
        if self.element.bits > 8 or self.element == source:
            return 0
        return 128 if self.element == U8 else -128

    def operand(self, stored: Val) -> Val:
        """Bytes as the instruction takes them."""
        return (stored ^ 128 if self.shift(stored.type.times(1)) else stored).to(self.element)

    def accumulate(self, total: Val, left: Val, right: Val) -> Val:
        k, lanes = total.function, total.type.lanes
        if self.feature is None or lanes != self.lanes:
            products = left.to(I32) * right.to(I32)
            return sum(
                (products.shuffle(range(i, lanes * self.unit, self.unit)) for i in range(self.unit)), total
            )
        if self.pairs_first:
            left = k.call_extension(self.feature, self.pairs_first, I16.times(2 * lanes), left, right)
            right = left.like(1)
        if self.unit == 2 or self.pairs_first:
            return total + k.call_extension(self.feature, self.intrinsic, total.type, left, right)
        return k.call_extension(self.feature, self.intrinsic, total.type, total, left, right)


_DOTS = (
    Dot(U8, "avx512vnni", "llvm.x86.avx512.vpdpbusd.512", 16, False),
    Dot(U8, "avxvnni", "llvm.x86.avx512.vpdpbusd.256", 8, False),
    Dot(I8, "dotprod", "llvm.aarch64.neon.sdot.v4i32.v16i8", 4, False),
    Dot(U8, "avx512bw", "llvm.x86.avx512.pmaddw.d.512", 16, False, "llvm.x86.avx512.pmaddubs.w.512"),
    Dot(U8, "avx2", "llvm.x86.avx2.pmadd.wd", 8, True, "llvm.x86.avx2.pmadd.ub.sw"),
    Dot(I16, "avx512bw", "llvm.x86.avx512.pmaddw.d.512", 16, False),
    Dot(I16, "avx2", "llvm.x86.avx2.pmadd.wd", 8),
    Dot(I16, "sse2", "llvm.x86.sse2.pmadd.wd", 4),
)


def dots_for(target: Target) -> list[Dot]:
    """Those that `target` can run, the fastest first."""
    return [*[dot for dot in _DOTS if dot.lanes == target.lanes and target.has(dot.feature or "")], Dot(I16)]


class TileShape(NamedTuple):
    """Weights lie in panels: an int32 for each column to start from, and then (step, column, unit)."""

    dot: Dot
    # As the weights are stored. Bytes that a 16-bit instruction needs are widened as they are loaded.
    weight: Type
    rows: int
    vectors: int


def multiply_tile(
    k: Function,
    shape: TileShape,
    left: Ptr,
    pitch: Val,
    panel: Ptr,
    steps: Val,
    ahead: tuple[Variable[Ptr], Val],
) -> Sequence[Sequence[Val]]:
    """Rows of 32-bit words, `pitch` apart, times a panel. `ahead` is the cursor and pace of a prefetch."""
    dot, lanes, (cursor, pace) = shape.dot, k.target.lanes, ahead
    columns, width = shape.vectors * lanes, lanes * dot.unit
    starts = [(panel.cast(I32) + vector * lanes).load(lanes) for vector in range(shape.vectors)]
    sums = [[k.variable(start) for start in starts] for _ in range(shape.rows)]
    rows = [(left.cast(I32) + pitch * row).opaque() for row in range(shape.rows)]
    weights = Variable((panel.cast(I32) + columns).cast(shape.weight))
    with k.loop(0, steps, UNROLL) as level:
        for step in range(UNROLL):
            line = weights.get() + step * shape.vectors * width
            factors = [(line + vector * width).load(width) for vector in range(shape.vectors)]
            factors = [factor.to(I16) if dot.unit == 2 else factor for factor in factors]
            for row, totals in zip(rows, sums, strict=True):
                word = row[level + step].splat(lanes).bits_as(dot.element)
                for factor, total in zip(factors, totals, strict=True):
                    total.set(dot.accumulate(total.get(), word, factor))
        weights.set(weights.get() + UNROLL * shape.vectors * width)
        cursor.get().prefetch(2)
        cursor.set(cursor.get() + pace)
    return [[total.get() for total in totals] for totals in sums]
