"""Losses as blocks. Most give one value for each example, and take a `sample_weight` that broadcasts."""

import math
from typing import Any

from tensorkiln.core.errors import ArgumentError

from ._classic import classic
from .block import HybridBlock

__all__ = [
    "CTCLoss", "CosineEmbeddingLoss", "HingeLoss", "HuberLoss", "KLDivLoss", "L1Loss", "L2Loss",
    "LogisticLoss", "Loss", "PoissonNLLLoss", "SDMLLoss", "SigmoidBCELoss", "SigmoidBinaryCrossEntropyLoss",
    "SoftmaxCELoss", "SoftmaxCrossEntropyLoss", "SquaredHingeLoss", "TripletLoss",
]  # fmt: skip

# Keeps logarithms and quotients finite.
_TINY = 1e-12


def _apply_weighting(F: Any, loss: Any, weight: float | None = None, sample_weight: Any = None) -> Any:
    if sample_weight is not None:
        weighted = F.broadcast_mul(loss.as_nd_ndarray(), sample_weight.as_nd_ndarray())
        loss = weighted if type(weighted) is type(loss) else weighted.as_np_ndarray()
    return loss if weight is None else loss * weight


def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    shaped = F.reshape_like(x.as_nd_ndarray(), y.as_nd_ndarray())
    return shaped if type(shaped) is type(x) or x.as_nd_ndarray() is x else shaped.as_np_ndarray()


def _logistic(F: Any, logits: Any, label: Any) -> Any:
    return F.Activation(logits, act_type="softrelu") - logits * label


class Loss(HybridBlock):
    """Base of losses. `weight` scales the loss, and `batch_axis` is the axis that is not averaged."""

    def __init__(self, weight: float | None, batch_axis: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._weight, self._batch_axis = weight, batch_axis

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_axis={self._batch_axis}, w={self._weight})"

    def _per_example(self, F: Any, loss: Any, sample_weight: Any) -> Any:
        return F.mean(
            _apply_weighting(F, loss, self._weight, sample_weight), axis=self._batch_axis, exclude=True
        )


class L2Loss(Loss):
    """Half the squared difference."""

    def __init__(self, weight: float = 1.0, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    @classic
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._per_example(F, F.square(pred - F.reshape_like(label, pred)) * 0.5, sample_weight)


class L1Loss(Loss):
    """The absolute difference."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    @classic
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._per_example(F, F.abs(pred - F.reshape_like(label, pred)), sample_weight)


class SigmoidBinaryCrossEntropyLoss(Loss):
    """Binary cross-entropy of logits, or with `from_sigmoid` of probabilities."""

    def __init__(
        self, from_sigmoid: bool = False, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_sigmoid = from_sigmoid

    @classic
    def hybrid_forward(
        self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None
    ) -> Any:
        label = F.reshape_like(label, pred)
        positive = label if pos_weight is None else F.broadcast_mul(label, pos_weight)
        if self._from_sigmoid:
            loss = -(positive * F.log(pred + _TINY) + (1 - label) * F.log(1 - pred + _TINY))
        elif pos_weight is None:
            loss = _logistic(F, pred, label)
        else:
            loss = _logistic(F, pred, label) + (positive - label) * F.Activation(-pred, act_type="softrelu")
        return self._per_example(F, loss, sample_weight)


class SoftmaxCrossEntropyLoss(Loss):
    """Cross-entropy with class numbers, or without `sparse_label` with distributions.

    `from_logits` says that `pred` already holds logarithms of probabilities.
    """

    def __init__(
        self, axis: int = -1, sparse_label: bool = True, from_logits: bool = False,
        weight: float | None = None, batch_axis: int = 0, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(weight, batch_axis, **kwargs)
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits

    @classic
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logs = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        if self._sparse_label:
            likelihood = F.pick(logs, label, axis=self._axis, keepdims=True)
        else:
            likelihood = F.sum(logs * F.reshape_like(label, logs), axis=self._axis, keepdims=True)
        return self._per_example(F, -likelihood, sample_weight)


SigmoidBCELoss = SigmoidBinaryCrossEntropyLoss
SoftmaxCELoss = SoftmaxCrossEntropyLoss


class KLDivLoss(Loss):
    """The Kullback-Leibler divergence from `label`, where `pred` holds log-probabilities if `from_logits`."""

    def __init__(
        self, from_logits: bool = True, axis: int = -1, weight: float | None = None, batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._axis = from_logits, axis

    @classic
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logs = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        terms = _apply_weighting(F, label * (F.log(label + _TINY) - logs), self._weight, sample_weight)
        return F.sum(terms, axis=self._batch_axis, exclude=True)


class CTCLoss(Loss):
    """Connectionist temporal classification. The last class is the blank, and labels are padded with -1."""

    def __init__(
        self, layout: str = "NTC", label_layout: str = "NT", weight: float | None = None, **kwargs: Any
    ) -> None:
        if layout not in ("NTC", "TNC") or label_layout not in ("NT", "TN"):
            raise ArgumentError(
                f"CTCLoss takes layouts NTC or TNC, and NT or TN, not {layout}, {label_layout}"
            )
        super().__init__(weight, label_layout.index("N"), **kwargs)
        self._layout, self._label_layout = layout, label_layout

    @classic
    def hybrid_forward(
        self, F: Any, pred: Any, label: Any, pred_lengths: Any = None, label_lengths: Any = None,
        sample_weight: Any = None,
    ) -> Any:  # fmt: skip
        loss = F.CTCLoss(
            data=pred if self._layout == "TNC" else F.swapaxes(pred, 0, 1),
            label=label if self._label_layout == "NT" else F.swapaxes(label, 0, 1),
            data_lengths=pred_lengths,
            label_lengths=label_lengths,
            use_data_lengths=pred_lengths is not None,
            use_label_lengths=label_lengths is not None,
            blank_label="last",
        )
        return _apply_weighting(F, loss, self._weight, sample_weight)


class HuberLoss(Loss):
    """The absolute difference, rounded into a parabola within `rho` of zero."""

    def __init__(
        self, rho: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._rho = rho

    @classic
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        gap = F.abs(pred - F.reshape_like(label, pred))
        loss = F.where(gap > self._rho, gap - self._rho / 2, F.square(gap) / (2 * self._rho))
        return self._per_example(F, loss, sample_weight)


class HingeLoss(Loss):
    """`max(0, margin - pred * label)`, for labels of -1 and 1."""

    def __init__(
        self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def _shortfall(self, F: Any, pred: Any, label: Any) -> Any:
        return F.relu(self._margin - pred * F.reshape_like(label, pred))

    @classic
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._per_example(F, self._shortfall(F, pred, label), sample_weight)


class SquaredHingeLoss(HingeLoss):
    """The square of the hinge loss."""

    def _shortfall(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(super()._shortfall(F, pred, label))


class LogisticLoss(Loss):
    """`log(1 + exp(-pred * label))`, for "signed" labels of -1 and 1, or "binary" ones of 0 and 1."""

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, label_format: str = "signed", **kwargs: Any
    ) -> None:
        if label_format not in ("signed", "binary"):
            raise ValueError(f"label_format must be 'signed' or 'binary', not {label_format!r}")
        super().__init__(weight, batch_axis, **kwargs)
        self._label_format = label_format

    @classic
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        label = F.reshape_like(label, pred)
        binary = label if self._label_format == "binary" else (label + 1) / 2
        return self._per_example(F, _logistic(F, pred, binary), sample_weight)


class TripletLoss(Loss):
    """By how much `pred` fails to be `margin` nearer to `positive` than to `negative`, squared."""

    def __init__(
        self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    @classic
    def hybrid_forward(self, F: Any, pred: Any, positive: Any, negative: Any) -> Any:
        near, far = (F.square(F.reshape_like(other, pred) - pred) for other in (positive, negative))
        excess = F.sum(near - far, axis=self._batch_axis, exclude=True)
        return _apply_weighting(F, F.relu(excess + self._margin), self._weight)


class PoissonNLLLoss(Loss):
    """The Poisson negative log-likelihood, averaged over everything. `compute_full` adds Stirling's term."""

    def __init__(
        self, weight: float | None = None, from_logits: bool = True, batch_axis: int = 0,
        compute_full: bool = False, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._compute_full = from_logits, compute_full

    @classic
    def hybrid_forward(
        self, F: Any, pred: Any, target: Any, sample_weight: Any = None, epsilon: float = 1e-8
    ) -> Any:
        target = F.reshape_like(target, pred)
        rate, log_rate = (F.exp(pred), pred) if self._from_logits else (pred, F.log(pred + epsilon))
        loss = rate - target * log_rate
        if self._compute_full:
            count = F.maximum(target, 1)
            loss = loss + (target > 1) * ((count + 0.5) * F.log(count) - count + math.log(2 * math.pi) / 2)
        return F.mean(_apply_weighting(F, loss, self._weight, sample_weight))


class CosineEmbeddingLoss(Loss):
    """`1 - cosine` for pairs labelled 1, and `max(0, cosine - margin)` for pairs labelled -1."""

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, margin: float = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    @classic
    def hybrid_forward(self, F: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None) -> Any:
        input1, label = F.reshape_like(input1, input2), label.reshape((-1, 1))
        lengths = F.maximum(F.norm(input1, axis=-1) * F.norm(input2, axis=-1), _TINY)
        cosine = (F.sum(input1 * input2, axis=-1) / lengths).reshape((-1, 1))
        loss = (label == 1) * (1 - cosine) + (label == -1) * F.relu(cosine - self._margin)
        return _apply_weighting(F, loss, self._weight, sample_weight)


class SDMLLoss(Loss):
    """Smoothed deep metric learning: row i of `x1` should be nearer to row i of `x2` than to the others."""

    def __init__(
        self, smoothing_parameter: float = 0.3, weight: float = 1.0, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self.kl_loss = KLDivLoss(from_logits=True)
        self.smoothing_parameter = smoothing_parameter

    @classic
    def hybrid_forward(self, F: Any, x1: Any, x2: Any) -> Any:
        distances = F.sum(F.square(F.broadcast_sub(x1.expand_dims(1), x2.expand_dims(0))), axis=2)
        ones = F.ones_like(distances)
        same, count = F.diag(F.diag(ones)), F.sum(ones, axis=1, keepdims=True)
        others = F.broadcast_div(ones - same, count - 1)
        labels = same + (others - same) * self.smoothing_parameter
        divergence = self.kl_loss(F.log_softmax(-distances, axis=1), labels).as_nd_ndarray()
        return _apply_weighting(F, divergence, self._weight)
