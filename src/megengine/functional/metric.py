"""Measures of a classifier's quality."""

from collections.abc import Iterable

from tensorkiln.core.errors import ArgumentError, ShapeError

from ..core.tensor.arguments import as_ints
from ..tensor import Tensor
from . import math

__all__ = ["topk_accuracy"]


def topk_accuracy(logits: Tensor, target: Tensor, topk: int | Iterable[int] = 1) -> Tensor | list[Tensor]:
    """The share of rows whose `target` is among their `topk` largest logits; a list for several `topk`."""
    logits, target, counts = Tensor(logits), Tensor(target), as_ints(topk)
    if logits.ndim != 2 or target.size != logits.shape[0]:
        raise ShapeError(
            f"topk_accuracy: needs logits (N, classes) and N targets, not {logits.shape} and {target.shape}"
        )
    if min(counts, default=0) < 1:
        raise ArgumentError(f"topk_accuracy: topk must be positive, not {topk}")
    hits = math.topk(logits, max(counts))[1] == target.reshape(target.size, 1)
    shares = [hits[:, :count].sum() / target.size for count in counts]
    return shares[0] if len(shares) == 1 else shares
