"""Optimizer steps, each one pass over a parameter and its state.

Operands are the parameter, its state, the gradient, and then the hyper-parameters, which are
operands so that a schedule needs no new plan. Results are the new parameter and state, so that
`overwrite` can update them where they lie.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..core import dtypes
from ..core.errors import ShapeError
from ..core.primitive import Composite
from ..core.shapes import common_dtype
from ..core.values import Spec, Value
from .broadcast import Sum
from .elementwise import add, bitwise_and, div, less, mul, power, sqrt, sub, where
from .pointwise import cast


@dataclass(frozen=True)
class Step(Composite[tuple[Value, ...]]):
    """Subclasses give `advance`, which sees every operand as at least float32."""

    multiple_results = True

    def advance(self, *args: Value) -> tuple[Value, ...]:
        raise NotImplementedError

    def infer(self, parameter: Spec, *others: Spec) -> tuple[Spec, ...]:
        common_dtype(self.name, [parameter], dtypes.FLOATS)
        for other in others:
            if other.shape not in ((), parameter.shape):
                raise ShapeError(
                    f"{self.name}: a gradient or state {other} does not fit parameter {parameter}"
                )
        return super().infer(parameter, *others)  # type: ignore[no-any-return]

    def decompose(self, *args: Value) -> tuple[Value, ...]:
        dtype = dtypes.widened(args[0].dtype)
        results = self.advance(*[cast(arg, dtype) for arg in args])
        return tuple(cast(new, old.dtype) for new, old in zip(results, args, strict=False))


@dataclass(frozen=True)
class SgdStep(Step):
    """`(parameter, grad, lr, weight_decay)`."""

    def advance(self, *args: Value) -> tuple[Value, ...]:
        parameter, grad, lr, decay = args
        return (sub(parameter, mul(lr, add(grad, mul(decay, parameter)))),)


@dataclass(frozen=True)
class MomentumStep(Step):
    """`(parameter, velocity, grad, lr, weight_decay, momentum)`."""

    nesterov: bool

    def advance(self, *args: Value) -> tuple[Value, ...]:
        parameter, velocity, grad, lr, decay, momentum = args
        grad = add(grad, mul(decay, parameter))
        velocity = add(mul(velocity, momentum), grad)
        direction = add(grad, mul(momentum, velocity)) if self.nesterov else velocity
        return sub(parameter, mul(lr, direction)), velocity


@dataclass(frozen=True)
class GroupStep(Step):
    """`step` for `count` parameters: each with its state (`width` values), the gradients, and the rest."""

    step: Step
    count: int
    width: int

    def _each(self, args: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
        grads = self.count * self.width
        for index in range(self.count):
            targets = args[index * self.width : (index + 1) * self.width]
            yield *targets, args[grads + index], *args[grads + self.count :]

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        results = {specs: self.step.infer(*specs) for specs in set(self._each(args))}
        return tuple(result for specs in self._each(args) for result in results[specs])

    def decompose(self, *args: Value) -> tuple[Value, ...]:
        return tuple(result for operands in self._each(args) for result in self.step(*operands))


def _moving_average(average: Value, new: Value, rate: Value) -> Value:
    return add(mul(rate, average), mul(sub(1, rate), new))


def _unbiased(average: Value, rate: Value, step: Value) -> Value:
    """Undo the pull of a moving average towards the zero that it started from."""
    return mul(average, div(1, sub(1, power(rate, step))))


@dataclass(frozen=True)
class AdamStep(Step):
    """`(parameter, mean, square, step, grad, lr, weight_decay, beta1, beta2, eps)`; `step` counts those made.

    With `decoupled`, the decay bypasses the moments, as in AdamW.
    """

    decoupled: bool

    def advance(self, *args: Value) -> tuple[Value, ...]:
        parameter, mean, square, step, grad, lr, decay, beta1, beta2, eps = args
        step = add(step, 1)
        if not self.decoupled:
            grad = add(grad, mul(decay, parameter))
        mean, square = _moving_average(mean, grad, beta1), _moving_average(square, mul(grad, grad), beta2)
        direction = div(_unbiased(mean, beta1, step), add(sqrt(_unbiased(square, beta2, step)), eps))
        if self.decoupled:
            direction = add(direction, mul(decay, parameter))
        return sub(parameter, mul(lr, direction)), mean, square, step


@dataclass(frozen=True)
class LambStep(Step):
    """AdamW, with the operands of `AdamStep`. With `adapt`, the step is scaled to the parameter's norm."""

    bias_correction: bool
    adapt: bool

    def advance(self, *args: Value) -> tuple[Value, ...]:
        parameter, mean, square, step, grad, lr, decay, beta1, beta2, eps = args
        step = add(step, 1)
        mean, square = _moving_average(mean, grad, beta1), _moving_average(square, mul(grad, grad), beta2)
        first, second = mean, square
        if self.bias_correction:
            first, second = _unbiased(mean, beta1, step), _unbiased(square, beta2, step)
        direction = add(div(first, add(sqrt(second), eps)), mul(decay, parameter))
        if self.adapt:
            total = Sum(tuple(range(parameter.ndim)))
            size, length = (sqrt(total(mul(part, part))) for part in (parameter, direction))
            lr = mul(lr, where(bitwise_and(less(0, size), less(0, length)), div(size, length), 1))
        return sub(parameter, mul(lr, direction)), mean, square, step


@dataclass(frozen=True)
class AdagradStep(Step):
    """`(parameter, sum of squares, step, grad, lr, weight_decay, lr_decay, eps)`."""

    def advance(self, *args: Value) -> tuple[Value, ...]:
        parameter, squares, step, grad, lr, decay, lr_decay, eps = args
        grad = add(grad, mul(decay, parameter))
        squares = add(squares, mul(grad, grad))
        rate = div(lr, add(1, mul(step, lr_decay)))
        return sub(parameter, mul(rate, div(grad, sqrt(add(squares, eps))))), squares, add(step, 1)


@dataclass(frozen=True)
class AdadeltaStep(Step):
    """`(parameter, mean square of gradients, of changes, step, grad, lr, weight_decay, rho, eps)`."""

    def advance(self, *args: Value) -> tuple[Value, ...]:
        parameter, square, change_square, step, grad, lr, decay, rho, eps = args
        grad = add(grad, mul(decay, parameter))
        square = _moving_average(square, mul(grad, grad), rho)
        change = mul(div(sqrt(add(change_square, eps)), sqrt(add(square, eps))), grad)
        change_square = _moving_average(change_square, mul(change, change), rho)
        return sub(parameter, mul(lr, change)), square, change_square, add(step, 1)
