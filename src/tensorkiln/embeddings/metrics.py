"""The area under the ROC curve."""

from typing import Any

import numpy as np

from megengine.tensor import Tensor, wrap

from ..core import dtypes
from ..core.errors import ArgumentError, ShapeError
from ..core.values import Array, Handle, Spec
from ..prims.effects import host_call


def _area(scores: Array, labels: Array, weights: Array) -> float:
    _, ranks = np.unique(scores, return_inverse=True)
    positive, negative = (np.bincount(ranks, weights * share) for share in (labels, 1 - labels))
    pairs = positive.sum() * negative.sum()
    return float((positive * (negative.cumsum() - negative / 2)).sum() / pairs) if pairs else 0.5


def _areas(scores: Array, labels: Array, weights: Array) -> list[Array]:
    labels, weights = labels.astype(np.float64), weights.astype(np.float64)
    if np.isnan(scores).any() or not ((labels >= 0) & (labels <= 1) & (weights >= 0)).all():
        raise ArgumentError(
            "batch_auc: needs predictions without NaN, labels from 0 to 1, and weights from 0"
        )
    areas = [_area(scores[task], labels[task], weights[task]) for task in np.ndindex(scores.shape[:-1])]
    return [np.array(areas, np.float32).reshape(scores.shape[:-1])]


def batch_auc(predictions: Any, labels: Any, weights: Any = None) -> Tensor:
    """The AUC of each task, where examples lie along the last axis.

    It is the chance that a positive example scores above a negative one, with ties counting half; and 0.5
    for a task that has only one kind.
    """
    given = [predictions, labels, *([] if weights is None else [weights])]
    values = [x.value if isinstance(x, Handle) else np.array(x) for x in given]
    shape = values[0].shape
    if not shape or any(value.shape != shape for value in values):
        raise ShapeError(f"batch_auc: needs arrays of one shape, not {[value.shape for value in values]}")
    if weights is None:
        values.append(np.ones(shape, np.float32))
    return wrap(host_call("batch_auc", _areas, values, [Spec(shape[:-1], dtypes.float32)])[0])
