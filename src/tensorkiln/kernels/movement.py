"""Kernels that move or count rather than compute."""

from collections.abc import Sequence

from ..native.kernel import Kernel, kernel
from ..native.types import I64, U64
from ..native.values import Ptr, Val
from .elements import computed_type, encode, stored_type
from .scalar_rules import convert
from .space import Space, shares, vector_steps

QUAD = 4


def transposed_quads(k: Kernel, sources: Sequence[Ptr]) -> list[Val]:
    """Read four adjacent floats at each of `k.lanes` sources. Vector i has float i of every source.

    The loads themselves place the quads, so that no shuffle has to cross a 128-bit lane.
    """

    def joined(parts: Sequence[Val]) -> Val:
        if len(parts) == 1:
            return parts[0]
        low, high = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
        return low.shuffle(range(2 * low.type.lanes), high)

    def mix(x: Val, y: Val, picks: Sequence[int]) -> Val:
        starts = range(0, k.lanes, QUAD)
        return x.shuffle(
            [start + pick % QUAD + k.lanes * (pick >= QUAD) for start in starts for pick in picks], y
        )

    a, b, c, d = (joined([source.load(QUAD) for source in sources[i::QUAD]]) for i in range(QUAD))
    pairs = [(mix(a, b, half), mix(c, d, half)) for half in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mix(x, y, picks) for x, y in pairs for picks in ((0, 1, 4, 5), (2, 3, 6, 7))]


@kernel
def transpose(k: Kernel) -> None:
    """Copy 4-byte elements: `target[row, column] = source[column, row]`, each dense in its last index."""
    (first_point, points), (top, rows), (left, columns) = shares(k, "points", "rows", "columns")
    source_step, target_step = k.sizes("source_step target_step")
    with Space(k, "space", 2).points(first_point, points) as (_, (source_offset, target_offset)):
        source = k.pointer("source") + (source_offset + left * source_step + top)
        target = k.pointer("target") + (target_offset + top * target_step + left)
        for column, width in vector_steps(k, columns, (k.lanes, 1)):
            for row, height in vector_steps(k, rows, (QUAD, 1) if width > 1 else (1,)):
                sources = [source + ((column + lane) * source_step + row) for lane in range(width)]
                vectors = transposed_quads(k, sources) if height > 1 else [k.pack([at[0] for at in sources])]
                for line, vector in enumerate(vectors):
                    at = target + ((row + line) * target_step + column)
                    at.store(vector)
                    if height > 1:  # Too many rows are written at once for the hardware to follow.
                        (at + 2 * width).prefetch(2)


@kernel
def iota(k: Kernel, dtype: str) -> None:
    ((first, count),) = shares(k, "length")
    target = k.pointer("target", stored_type(dtype)) + first
    for position, lanes in vector_steps(k, count, (k.lanes, 1)):
        numbers = first + position + (k.vector(range(lanes), I64) if lanes > 1 else 0)
        target[position] = encode(convert(numbers, computed_type(dtype)), dtype)


@kernel
def check_range(k: Kernel, dtype: str) -> None:
    """Fail unless every one of `length` adjacent integers is in [0, stop)."""
    ((first, count),) = shares(k, "length")
    source = k.pointer("source", stored_type(dtype))
    with k.loop(first, first + count) as position, k.when(source[position].to(U64) >= k.size("stop").to(U64)):
        k.fail()
