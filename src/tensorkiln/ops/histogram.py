"""Histograms of a stream of values, and the range that quantizes them with the least squared error."""

import bisect
import math
from typing import NamedTuple

import numpy as np

from ..core import dtypes
from ..core.encoding import Encoding
from ..core.errors import ArgumentError
from ..core.values import Array

_QUANTILE_STEP = 1e-5
_LEAST_SCALE = 1e-12


class Histogram(NamedTuple):
    """Equal bins from `low` to `high`."""

    counts: Array
    low: float
    high: float

    @staticmethod
    def of(x: Array, bins: int) -> "Histogram":
        low, high = _span(x)
        return Histogram(_count(x, bins, low, high), low, high)

    def including(self, x: Array, subdivisions: int) -> "Histogram":
        """With `x` counted too. To widen the range, old bins are cut into `subdivisions` and regrouped."""
        bins, (low, high) = len(self.counts), _span(x)
        low, high = min(low, self.low), max(high, self.high)
        if (low, high) == (self.low, self.high):
            return Histogram(self.counts + _count(x, bins, low, high), low, high)
        if self.low == self.high:  # All the old values were one number.
            old = _count(np.array([self.low]), bins, low, high) * self.counts.sum()
            return Histogram(old + _count(x, bins, low, high), low, high)
        part = (self.high - self.low) / (bins * subdivisions)
        parts_per_bin = math.ceil((high - low) / (bins * part))
        spare = parts_per_bin * bins * part - (high - low)
        low, high = low - spare / 2, high + spare / 2
        # The new edges, counted in old bins.
        edges = (np.arange(bins + 1) * float(parts_per_bin) - round((self.low - low) / part)) / subdivisions
        old = np.diff(np.interp(edges, np.arange(bins + 1), np.concatenate([[0], np.cumsum(self.counts)])))
        return Histogram(old + _count(x, bins, low, high), low, high)

    def error(self, first: int, last: int, levels: int) -> float:
        """The squared error, in bins, of `levels` equal cells over the bins `first` to `last`."""
        cell = (last - first + 1) / levels
        edges = np.arange(len(self.counts) + 1.0) - first
        index = np.clip(np.floor(edges / cell), 0, levels - 1)
        # The integral of the squared distance from the nearest cell's middle, up to each edge.
        integral = index * cell**3 / 12 + (edges - (index + 0.5) * cell) ** 3 / 3
        return float((self.counts * np.diff(integral)).sum())

    def best_range(self, levels: int) -> tuple[float, float]:
        """Trim the thinner tail by one small quantile at a time, until the error rises."""
        if self.low == self.high:
            return self.low, self.high
        below = np.cumsum(self.counts, dtype=np.float64).tolist()
        first, last, lower, upper, least = 0, len(below) - 1, 0.0, 1.0, math.inf
        while lower < upper and first < last:
            left = bisect.bisect_left(below, (lower + _QUANTILE_STEP) * below[-1], first, last)
            right = bisect.bisect_right(below, (upper - _QUANTILE_STEP) * below[-1], first + 1, last + 1) - 1
            if left - first > last - right:
                trial, lower = (left, last), lower + _QUANTILE_STEP
            else:
                trial, upper = (first, right), upper - _QUANTILE_STEP
            if trial != (first, last):
                if (error := self.error(*trial, levels)) > least:
                    break
                (first, last), least = trial, error
        width = (self.high - self.low) / len(below)
        return self.low + width * first, self.low + width * (last + 1)


def _span(x: Array) -> tuple[float, float]:
    low, high = float(x.min()), float(x.max())
    if not math.isfinite(high - low):
        raise ArgumentError(f"a histogram needs finite values, but these span {low} to {high}")
    return low, high


def _count(x: Array, bins: int, low: float, high: float) -> Array:
    places = (x.ravel(order="K").astype(np.float64) - low) * (bins / (high - low) if high > low else 0)
    return np.bincount(places.astype(np.int64).clip(0, bins - 1), minlength=bins).astype(np.float64)


def least_error_encoding(histogram: Histogram) -> Encoding:
    """The uint8 encoding that rounds and saturates the counted values with the least squared error."""
    counts, low, high = histogram
    middles = low + (np.arange(len(counts)) + 0.5) * ((high - low) / len(counts))
    shares = np.geomspace(1, 0.05, 40)
    lows, highs = (np.unique(shares * end) for end in (min(low, 0), max(high, 0)))
    best = math.inf, 1.0, 0
    for start in lows:
        scales = np.maximum((highs - start) / 255, _LEAST_SCALE)[:, None]
        zeros = np.rint(-start / scales).clip(0, 255)
        # Rounding errors are spread evenly over a step.
        beyond = middles - middles.clip(-zeros * scales, (255 - zeros) * scales)
        errors = (counts * np.maximum(beyond**2, scales**2 / 12)).sum(1)
        best = min(best, (errors.min(), scales[errors.argmin(), 0], int(zeros[errors.argmin(), 0])))
    return Encoding.of(dtypes.uint8, best[1], best[2])
