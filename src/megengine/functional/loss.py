"""Loss functions. `reduction` is "mean", "sum", or "none" for the losses one by one."""

import numpy as np

from tensorkiln.core.dtypes import NUMBERS, float32
from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.core.shapes import check_axis, replace_axis
from tensorkiln.core.values import Value, concrete
from tensorkiln.ops import ctc, losses
from tensorkiln.prims.broadcast import Sum
from tensorkiln.prims.elementwise import div, log, maximum, mul
from tensorkiln.prims.gather import gather
from tensorkiln.prims.pointwise import cast, widen
from tensorkiln.prims.shape import reshape

from ..core.tensor.promotion import promote
from ..tensor import Tensor, wrap
from .layer_arguments import choice, class_labels, floating

__all__ = ["binary_cross_entropy", "cross_entropy", "ctc_loss", "hinge_loss", "l1_loss", "square_loss"]


def _reduce(op: str, each: Value, reduction: str) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f"{op}: reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    if reduction == "mean":
        return wrap(losses.total(cast(each, float32), average=True))
    return wrap(losses.total(each, average=False) if reduction == "sum" else each)


def l1_loss(pred: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    """`abs(pred - label)`."""
    return _reduce("l1_loss", losses.absolute_error(*promote(pred, label, accepts=NUMBERS)), reduction)


def square_loss(pred: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    """`(pred - label) ** 2`."""
    return _reduce("square_loss", losses.squared_error(*promote(pred, label, floating=True)), reduction)


def cross_entropy(
    pred: Tensor,
    label: Tensor,
    axis: int = 1,
    with_logits: bool = True,
    label_smooth: float = 0,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-probability of each class in `label`, which lacks the class axis `axis`.

    `pred` holds logits, or probabilities unless `with_logits`. The target spreads a share
    `label_smooth` evenly over all classes.
    """
    scores, labels, smoothing = floating(pred), class_labels(label), float(label_smooth or 0)
    axis = check_axis("cross_entropy", axis, scores.shape)
    if not with_logits:
        each = losses.negative_log_likelihood(log(scores), labels, axis, smoothing)
    elif reduction in ("mean", "sum"):
        return wrap(losses.TotalCrossEntropy(axis, smoothing, reduction == "mean")(scores, labels))
    else:
        each = losses.cross_entropy(scores, labels, axis, smoothing)
    return _reduce("cross_entropy", each, reduction)


def binary_cross_entropy(
    pred: Tensor, label: Tensor, with_logits: bool = True, reduction: str = "mean"
) -> Tensor:
    """`-label * log(p) - (1 - label) * log(1 - p)`; p is `sigmoid(pred)` if `with_logits`, else `pred`."""
    loss = losses.logistic_loss if with_logits else losses.binary_cross_entropy
    return _reduce("binary_cross_entropy", loss(*promote(pred, label, floating=True)), reduction)


def hinge_loss(pred: Tensor, label: Tensor, norm: str = "L1", reduction: str = "mean") -> Tensor:
    """The sum along axis 1 of `max(0, 1 - pred * label)`, or with `norm="L2"` of its square."""
    op, margins = "hinge_loss", losses.hinge(*promote(pred, label, floating=True))
    if choice(op, "norm", norm, ("l1", "l2")) == "l2":
        margins = mul(margins, margins)
    sums = Sum((check_axis(op, 1, margins.shape),))(margins)
    return _reduce(op, reshape(sums, replace_axis(margins.shape, 1)), reduction)


def _label_rows(joined: Value, counts: Value) -> Value:
    """Label sequences that lie end to end, as rows that are padded with whatever follows them."""
    lengths = concrete(counts)
    if lengths.ndim != 1 or lengths.sum() != joined.size:
        raise ShapeError(
            f"ctc_loss: label_lengths {lengths.tolist()} must add up to the {joined.size} labels"
        )
    places = (lengths.cumsum() - lengths)[:, None] + np.arange(lengths.max(initial=0))
    return gather(joined, places.clip(0, joined.size - 1).astype(np.int32))


def ctc_loss(
    pred: Tensor,
    pred_lengths: Tensor,
    label: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
) -> Tensor:
    """The connectionist temporal classification loss of (time, batch, classes) probabilities.

    `label` has a padded row for each example, or all of them end to end. The "mean" first divides
    each loss by its number of labels.
    """
    labels, counts = class_labels(label), class_labels(label_lengths)
    if labels.ndim == 1:
        labels = _label_rows(labels, counts)
    scores = log(maximum(widen(floating(pred)), float(np.finfo(np.float32).tiny)))
    each = ctc.ctc_loss(scores, class_labels(pred_lengths), labels, counts, blank)
    if reduction == "mean":
        each = div(each, cast(maximum(counts, 1), each.dtype))
    return _reduce("ctc_loss", each, reduction)
