"""Walking the columns of a row whose width is known while the kernel is built."""

from collections.abc import Iterator, Sequence

from ...native.kernel import Kernel
from ...native.types import I8, I64
from ...native.values import Ptr, Val

LINE = 64
# A sweep keeps this many vectors in registers.
VECTORS = 8


def sweeps(k: Kernel, width: int) -> Iterator[tuple[Val, int]]:
    """Cover a row with (first column, count). The caller's body is built at most twice."""
    most = VECTORS * k.lanes
    whole = width - width % most
    if whole:
        with k.loop(0, whole, most) as column:
            yield column, most
    if width > whole:
        yield k.constant(whole), width - whole


def pieces(count: int) -> list[tuple[int, int]]:
    """(start, length) of powers of two that make up `count`. LLVM splits those wider than a register."""
    lengths = [1 << bit for bit in reversed(range(count.bit_length())) if count >> bit & 1]
    return [(sum(lengths[:index]), length) for index, length in enumerate(lengths)]


def vectors(k: Kernel, width: int) -> Iterator[tuple[Val, int]]:
    """Cover a row with (first column, lanes)."""
    for column, count in sweeps(k, width):
        for start, lanes in pieces(count):
            yield column + start, lanes


def total(vector: Val) -> Val:
    while (half := vector.type.lanes // 2) > 0:
        vector = vector.shuffle(range(half)) + vector.shuffle(range(half, 2 * half))
    return vector


def prefetch(at: Ptr, size: int, aligned: bool) -> None:
    """Ask for `size` bytes, or for the first 16 lines, after which the processor follows by itself."""
    for offset in range(0, min(size, 16 * LINE), LINE):
        (at.cast(I8) + offset).prefetch()
    if not aligned:
        (at.cast(I8) + (size - 1)).prefetch()


def record(k: Kernel, name: str, index: Val, fields: Sequence[str]) -> dict[str, Val]:
    """Record `index` of the argument `name`, a table with a 64-bit word for each of `fields`."""
    words = k.pointer(name, I64) + index * len(fields)
    return {field: words[position] for position, field in enumerate(fields)}
