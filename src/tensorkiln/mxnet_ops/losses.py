"""Loss layers. Their output is a prediction, and their gradient is that of a loss which is never computed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from ..core import dtypes
from ..core.errors import ShapeError
from ..core.primitive import Composite, Derivatives, Kept
from ..core.shapes import replace_axis
from ..core.values import Shape, Value, scalar
from ..ops.losses import cross_entropy, total
from ..prims import elementwise as e
from ..prims.activations import sigmoid
from ..prims.broadcast import broadcast_to, full
from ..prims.gather import positions
from ..prims.pointwise import cast, unchanged, widen
from ..prims.reduce import Mean
from ..prims.shape import reshape, stop_gradient
from ..prims.softmax import Softmax
from .table import Attributes, Run, define, from_data, operator

Normalization: TypeAlias = Literal["batch", "null", "valid"]


@dataclass(frozen=True)
class LossLayer(Composite[Value]):
    """`(data, prediction, *others)` to the prediction.

    The gradient of the data is `gradient(g, prediction, *others, *settings)`.
    """

    gradient: Callable[..., Value]
    settings: tuple[Any, ...] = ()

    def decompose(self, data: Value, prediction: Value, *others: Value) -> Value:
        return prediction

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept(range(1, len(needed)))

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        found = self.gradient(grad, *args[1:], *self.settings)
        return [cast(found, out.dtype), *[None] * (len(args) - 1)]


def _count(mask: Value, like: Value) -> Value:
    """How many elements are true, but at least 1."""
    return e.maximum(total(cast(mask, like.dtype), False), 1)


def _class_view(shape: Shape, multi_output: bool, preserve_shape: bool) -> Shape:
    """The data's shape with the classes on axis 1."""
    if not shape or (multi_output and len(shape) < 2):
        raise ShapeError(f"the input of shape {shape} has no axis of classes")
    if multi_output:
        return shape
    return (math.prod(shape[:-1]), shape[-1]) if preserve_shape else (shape[0], math.prod(shape[1:]))


def _softmax_gradient(
    g: Value,
    out: Value,
    label: Value,
    view: Shape,
    scale: float,
    ignored: float | None,
    multi_output: bool,
    normalization: str,
    out_grad: bool,
    smoothing: float,
) -> Value:
    chances = widen(out)
    if label.shape == out.shape and view[1] > 1:
        found = e.mul(e.sub(chances, cast(label, chances.dtype)), scale)
        return e.mul(found, widen(g)) if out_grad else found
    labels = reshape(cast(label, dtypes.int32), replace_axis(view, 1, 1))
    right, wrong = (scalar(x, chances.dtype) for x in (1 - smoothing, smoothing / max(view[1] - 1, 1)))
    found = e.sub(reshape(chances, view), e.where(e.equal(labels, positions(view, 1)), right, wrong))
    if ignored is not None:
        found = e.where(e.equal(labels, int(ignored)), 0, found)
    if normalization == "valid":
        counted = e.not_equal(labels, -1 if ignored is None else int(ignored))
        found = e.div(found, _count(counted, found))
    else:
        scale /= math.prod(view[2:]) * (view[0] if normalization == "batch" else 1)
    found = reshape(e.mul(found, scale), out.shape)
    return e.mul(found, widen(g)) if out_grad else found


def _class_labels(attributes: Attributes, shapes: Sequence[Shape | None]) -> dict[str, Shape]:
    shape = shapes[0]
    if shape is None or (shapes[1] is not None and 0 not in shapes[1]):
        return {}
    if attributes.get("multi_output"):
        return {"label": (shape[0], math.prod(shape[2:]))}
    return {"label": shape[:-1] or (1,)}


@operator("SoftmaxOutput Softmax", shapes=_class_labels)
def softmax_output(
    data: Value,
    label: Value,
    *,
    grad_scale: float = 1.0,
    ignore_label: float = -1.0,
    multi_output: bool = False,
    use_ignore: bool = False,
    preserve_shape: bool = False,
    normalization: Normalization = "null",
    out_grad: bool = False,
    smooth_alpha: float = 0.0,
) -> Value:
    view = _class_view(data.shape, multi_output, preserve_shape)
    if label.shape not in (data.shape, data.shape[:-1]) and label.size * view[1] != data.size:
        raise ShapeError(f"labels of shape {label.shape} do not fit scores of shape {data.shape}")
    out = reshape(Softmax((1,))(reshape(stop_gradient(data), view)), data.shape)
    ignored = ignore_label if use_ignore else None
    settings = view, grad_scale, ignored, multi_output, normalization, out_grad, smooth_alpha
    return LossLayer(_softmax_gradient, settings)(data, out, label)


def _regression_gradient(
    g: Value, out: Value, label: Value, slope: Callable[[Value], Value], scale: float
) -> Value:
    return e.mul(
        slope(e.sub(out, reshape(cast(label, out.dtype), out.shape))), scale / math.prod(out.shape[1:])
    )


def _regression_labels(attributes: Attributes, shapes: Sequence[Shape | None]) -> dict[str, Shape]:
    shape = shapes[0]
    if shape is None or (shapes[1] is not None and 0 not in shapes[1]):
        return {}
    return {"label": shape[:1] if shape[1:] == (1,) else shape}


def _define_regression(name: str, predict: Callable[[Value], Value], slope: Callable[[Value], Value]) -> None:
    def apply(data: Value, label: Value, *, grad_scale: float = 1.0) -> Value:
        if label.size != data.size:
            raise ShapeError(f"labels of shape {label.shape} do not fit predictions of shape {data.shape}")
        return LossLayer(_regression_gradient, (slope, grad_scale))(data, predict(stop_gradient(data)), label)

    define(f"{name}RegressionOutput _sparse_{name}RegressionOutput", apply, shapes=_regression_labels)


_define_regression("Linear", unchanged, unchanged)
_define_regression("Logistic", sigmoid, unchanged)
_define_regression("MAE", unchanged, e.sign)


def _svm_gradient(g: Value, out: Value, label: Value, margin: float, scale: float, linear: bool) -> Value:
    scores = reshape(out, _class_view(out.shape, False, False))
    right = e.equal(reshape(cast(label, dtypes.int32), (out.shape[0], 1)), positions(scores.shape, 1))
    side = e.where(right, scalar(-1, out.dtype), 1)
    violation = e.maximum(e.add(e.mul(side, scores), margin), 0)
    return reshape(e.mul(e.mul(side, scale), e.sign(violation) if linear else e.mul(violation, 2)), out.shape)


@operator("SVMOutput", shapes=_class_labels)
def svm_output(
    data: Value,
    label: Value,
    *,
    margin: float = 1.0,
    regularization_coefficient: float = 1.0,
    use_linear: bool = False,
) -> Value:
    return LossLayer(_svm_gradient, (margin, regularization_coefficient, use_linear))(
        data, stop_gradient(data), label
    )


def _constant_gradient(g: Value, out: Value, scale: float, threshold: float, normalization: str) -> Value:
    if normalization == "valid":
        return broadcast_to(e.div(scale, _count(e.less(threshold, out), widen(out))), out.shape)
    return full(
        out.shape, scale / math.prod(out.shape[:-1]) if normalization == "batch" else scale, out.dtype
    )


@operator("MakeLoss")
def scaled_loss(
    data: Value, *, grad_scale: float = 1.0, valid_thresh: float = 0.0, normalization: Normalization = "null"
) -> Value:
    return LossLayer(_constant_gradient, (grad_scale, valid_thresh, normalization))(data, stop_gradient(data))


@operator("make_loss _sparse_make_loss", outputs=("loss",))
def make_loss(data: Value) -> Value:
    return scaled_loss(data)


@operator("softmax_cross_entropy", shapes=from_data(lambda a, shape: {"label": shape[:1]}))
def softmax_cross_entropy(data: Value, label: Value) -> Value:
    return reshape(total(cross_entropy(data, cast(label, dtypes.int32), 1, 0.0), False), (1,))


def _sparseness_gradient(g: Value, out: Value, average: Value, target: float, penalty: float) -> Value:
    slope = e.sub(e.div(1 - target, e.sub(1, average)), e.div(target, average))
    return e.add(g, e.mul(slope, penalty))


@operator(
    "IdentityAttachKLSparseReg",
    updates=(1,),
    shapes=from_data(lambda a, shape: {"moving_avg": shape[1:2]}),
    initializers={"moving_avg": '["zero", {}]'},
)
def attach_sparseness_penalty(
    data: Value,
    moving_avg: Value,
    *,
    sparseness_target: float = 0.1,
    penalty: float = 0.001,
    momentum: float = 0.9,
    run: Run,
) -> tuple[Value, ...]:
    out = stop_gradient(data)
    mean = reshape(Mean((0,))(out), moving_avg.shape)
    average = e.add(e.mul(stop_gradient(moving_avg), momentum), e.mul(mean, 1 - momentum))
    found = LossLayer(_sparseness_gradient, (sparseness_target, penalty))(data, out, average)
    return (found, average) if run.training else (found,)
