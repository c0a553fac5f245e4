"""Loss functions. `reduction` is "mean", "sum", or "none" for the losses one by one."""

from tensorkiln.core.dtypes import NUMBERS, float32
from tensorkiln.core.errors import ArgumentError
from tensorkiln.core.shapes import check_axis, replace_axis
from tensorkiln.core.values import Value
from tensorkiln.ops import losses
from tensorkiln.prims.broadcast import Sum
from tensorkiln.prims.elementwise import log, mul
from tensorkiln.prims.pointwise import cast
from tensorkiln.prims.shape import reshape

from ..core.tensor.promotion import promote
from ..tensor import Tensor, wrap
from .layer_arguments import choice, class_labels, floating

__all__ = ["binary_cross_entropy", "cross_entropy", "hinge_loss", "l1_loss", "square_loss"]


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
