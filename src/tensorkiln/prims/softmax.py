"""Softmax and the losses built on it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..core import dtypes
from ..core.errors import ShapeError
from ..core.primitive import Composite, Derivatives, Kept
from ..core.shapes import check_counted_axes, common_dtype, reduced_shape
from ..core.values import Spec, Value
from .broadcast import Sum
from .elementwise import add, div, equal, exp, log, mul, sub, where
from .gather import CheckRange, positions
from .pointwise import cast, widen
from .reduce import Max
from .shape import stop_gradient


def _below_peak(x: Value, axes: tuple[int, ...]) -> Value:
    """`x` less its maximum, so that exponentials cannot overflow. Softmax ignores such a shift."""
    x = widen(x)
    return sub(x, stop_gradient(Max(axes)(x))) if x.size else x


def _probabilities(x: Value, axes: tuple[int, ...]) -> Value:
    weights = exp(_below_peak(x, axes))
    return mul(weights, div(1, Sum(axes)(weights)))


@dataclass(frozen=True)
class _OverAxes(Composite[Value]):
    axes: tuple[int, ...]

    def infer(self, x: Spec, *others: Spec) -> Spec:
        Sum(self.axes).infer(x)
        return Spec(x.shape, common_dtype(self.name, [x, *others], dtypes.FLOATS))

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept((), (0,))


@dataclass(frozen=True)
class Softmax(_OverAxes):
    def decompose(self, x: Value) -> Value:
        return cast(_probabilities(x, self.axes), x.dtype)

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [SoftmaxGrad(self.axes)(grad, out)]


@dataclass(frozen=True)
class SoftmaxGrad(_OverAxes):
    def decompose(self, grad: Value, out: Value) -> Value:
        g, p = widen(grad), widen(out)
        return cast(mul(p, sub(g, Sum(self.axes)(mul(g, p)))), out.dtype)


@dataclass(frozen=True)
class LogSoftmax(_OverAxes):
    def decompose(self, x: Value) -> Value:
        shifted = _below_peak(x, self.axes)
        return cast(sub(shifted, log(Sum(self.axes)(exp(shifted)))), x.dtype)

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [LogSoftmaxGrad(self.axes)(grad, out)]


@dataclass(frozen=True)
class LogSoftmaxGrad(_OverAxes):
    def decompose(self, grad: Value, out: Value) -> Value:
        g = widen(grad)
        return cast(sub(g, mul(exp(widen(out)), Sum(self.axes)(g))), out.dtype)


def _is_label(logits: Value, labels: Value, axis: int) -> Value:
    return equal(positions(logits.shape, axis), cast(labels, dtypes.int32))


@dataclass(frozen=True)
class CrossEntropy(Composite[Value]):
    """`(logits, labels)` to a loss per label. Labels and losses have length 1 along `axis`.

    The target puts a share `smoothing` of its weight evenly on all classes.
    """

    axis: int
    smoothing: float = 0.0

    def infer(self, logits: Spec, labels: Spec) -> Spec:
        check_counted_axes(self.name, (self.axis,), logits.shape)
        if labels.shape != (shape := reduced_shape(logits.shape, (self.axis,))):
            raise ShapeError(f"cross_entropy: logits {logits.shape} need labels {shape}, not {labels.shape}")
        self._label_check(logits.shape).infer(labels)
        return Spec(shape, common_dtype(self.name, [logits], dtypes.FLOATS))

    def _label_check(self, shape: tuple[int, ...]) -> CheckRange:
        return CheckRange(shape[self.axis], f"cross_entropy: for logits of shape {shape}, the label")

    def decompose(self, logits: Value, labels: Value) -> Value:
        total = Sum((self.axis,))
        chosen = _is_label(logits, self._label_check(logits.shape)(labels), self.axis)
        shifted = _below_peak(logits, total.axes)
        expected = total(where(chosen, shifted, 0))
        if self.smoothing:
            even = div(mul(total(shifted), self.smoothing), logits.shape[self.axis])
            expected = add(mul(expected, 1 - self.smoothing), even)
        return cast(sub(log(total(exp(shifted))), expected), logits.dtype)

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [CrossEntropyGrad(self.axis, self.smoothing)(grad, *args), None]


@dataclass(frozen=True)
class CrossEntropyGrad(Composite[Value]):
    axis: int
    smoothing: float

    def decompose(self, grad: Value, logits: Value, labels: Value) -> Value:
        excess = _probabilities(logits, (self.axis,))
        if self.smoothing and logits.size:
            excess = sub(excess, self.smoothing / logits.shape[self.axis])
        excess = where(_is_label(logits, labels, self.axis), sub(excess, 1 - self.smoothing), excess)
        return cast(mul(excess, widen(grad)), logits.dtype)
