"""Finding the first few elements in sorted order, without sorting the rest."""

from dataclasses import dataclass

import numpy as np

from ..core import dtypes
from ..core.errors import ShapeError
from ..core.values import Array, Spec, Value
from .linear import NonDifferentiable


def _ordered_integers(x: Array) -> Array:
    """Integers in the order of `x`, which has at most 32 bits."""
    if x.dtype not in dtypes.FLOATS:
        return x.astype(np.int64) - (1 << 31 if x.dtype == dtypes.uint32 else 0)
    # Adding zero turns -0.0 into 0.0. Negative floats order backwards as bits.
    wide = x.astype(np.float32) + np.float32(0)
    bits = wide.view(np.int32)
    return np.where(np.isnan(wide), 0x7FFFFFFF, bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64)


@dataclass(frozen=True)
class TopK(NonDifferentiable):
    """The positions of the `count` smallest elements along the last axis, in stable sorted order.

    With `largest`, that order is read from its far end, so later ties come first. NaN is the largest.
    """

    count: int
    largest: bool

    def infer(self, x: Spec) -> Spec:
        if not x.shape or not 0 <= self.count <= x.shape[-1]:
            raise ShapeError(f"topk: cannot take {self.count} elements from the last axis of shape {x.shape}")
        return Spec((*x.shape[:-1], self.count), dtypes.int32)

    def reference(self, x: Array) -> Array:
        length, count = x.shape[-1], self.count
        if x.dtype.itemsize > 4 or not count:
            order = np.argsort(x, kind="stable")
        else:
            # With its position in the low bits every key differs, so NumPy's fast unstable sorts will do.
            keys = _ordered_integers(x) << 32 | np.arange(length)
            if count < length:
                keys.partition(length - count if self.largest else count - 1)
                keys = keys[..., length - count :] if self.largest else keys[..., :count]
            order = np.sort(keys) & 0xFFFFFFFF
        return np.array((order[..., ::-1] if self.largest else order)[..., :count], np.int32, order="C")

    def batch(self, size: int, x: Value) -> Value:
        return self(x)
