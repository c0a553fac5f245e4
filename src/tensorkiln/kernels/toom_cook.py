"""The linear maps of Winograd convolution, and code that applies them to tiles of vectors.

A tile of outputs is Y = A^T [(G w G^T) * (B^T d B)] A, where * is elementwise (Lavin and Gray, 2016).
The gradient of w follows by transposing the outer and the filter maps.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ..native.values import Val

Matrix: TypeAlias = Sequence[Sequence[float]]

# Points of interpolation by span. These have about a third of the rounding error of 0, 1 and 2.
_POINTS = {4: (0.0, 1.0, -1.0), 6: (0.0, 0.625, -0.625, 1.5, -1.5)}


class Tiling(NamedTuple):
    """F(size, taps): squares of `size` outputs along each side, from a square filter of `taps`."""

    size: int
    taps: int

    @property
    def span(self) -> int:
        """The side of the square of inputs, and of a transformed tile."""
        return self.size + self.taps - 1

    @property
    def planes(self) -> int:
        return self.span**2


class Maps(NamedTuple):
    """Into the transformed domain. Their transposes lead out of it."""

    image: Matrix
    filter: Matrix
    output: Matrix


@functools.cache
def maps(tiling: Tiling) -> Maps:
    points = _POINTS[tiling.span]

    def powers(count: int) -> list[list[float]]:
        return [[point**power for power in range(count)] for point in points] + [[0.0] * (count - 1) + [1.0]]

    others = [[other for other in points if other != point] for point in points]
    image = [[*np.poly(roots)[::-1], 0.0] for roots in others] + [list(np.poly(points)[::-1])]
    scales = [np.prod(np.subtract(point, roots)) for point, roots in zip(points, others, strict=True)] + [1.0]
    scaled = np.array(powers(tiling.taps)) / np.array(scales)[:, None]
    return Maps(np.array(image).tolist(), scaled.tolist(), powers(tiling.size))


def _apply(matrix: Matrix, groups: Sequence[Sequence[int]], values: Sequence[Val]) -> list[Val]:
    """`matrix @ values`. The points come in pairs p and -p, so rows share their sums over each group."""

    @functools.cache
    def shared(terms: tuple[tuple[float, int], ...]) -> Val:
        return _weighted_sum([(weight, values[index]) for weight, index in terms])

    results = []
    for row in matrix:
        parts = []
        for group in groups:
            if terms := [(row[index], index) for index in group if row[index]]:
                scale = terms[-1][0]
                parts.append((scale, shared(tuple((round(weight / scale, 12), at) for weight, at in terms))))
        results.append(_weighted_sum(parts))
    return results


def _weighted_sum(terms: Sequence[tuple[float, Val]]) -> Val:
    (weight, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if weight == 1 else total * weight
    for weight, value in rest:
        total = (
            total + value if weight == 1 else total - value if weight == -1 else value.mul_add(weight, total)
        )
    return total


def _both_ways(
    matrix: Matrix, groups: Sequence[Sequence[int]], load: Callable[[int, int], Val]
) -> Iterator[Val]:
    count = len(matrix[0])
    halfway = [_apply(matrix, groups, [load(row, column) for row in range(count)]) for column in range(count)]
    for row in range(len(matrix)):
        yield from _apply(matrix, groups, [column[row] for column in halfway])


def transform(matrix: Matrix, load: Callable[[int, int], Val]) -> Iterator[Val]:
    """M t M^T in row-major order, for the tile t that `load(row, column)` reads, a column at a time."""
    count = len(matrix[0])
    return _both_ways(matrix, (range(0, count, 2), range(1, count, 2)), load)


def transform_back(matrix: Matrix, load: Callable[[int, int], Val]) -> Iterator[Val]:
    """M^T t M, likewise."""
    count = len(matrix)
    groups = [(0,), *[(index, index + 1) for index in range(1, count - 1, 2)], (count - 1,)]
    return _both_ways(list(zip(*matrix, strict=True)), groups, load)
