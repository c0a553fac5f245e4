"""Optimizer steps, each one pass over a parameter and its state.

Operands are the parameter, its state, the gradient, and then the hyper-parameters, which are
operands so that a schedule needs no new plan. Results are the new parameter and state, so that
`overwrite` can update them where they lie.
"""

from dataclasses import dataclass

from ..core import dtypes
from ..core.errors import ShapeError
from ..core.primitive import Composite
from ..core.shapes import common_dtype
from ..core.values import Spec, Value
from .elementwise import add, div, mul, power, sqrt, sub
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
        mean = add(mul(beta1, mean), mul(sub(1, beta1), grad))
        square = add(mul(beta2, square), mul(sub(1, beta2), mul(grad, grad)))
        unbias1, unbias2 = (div(1, sub(1, power(beta, step))) for beta in (beta1, beta2))
        direction = div(mul(mean, unbias1), add(sqrt(mul(square, unbias2)), eps))
        if self.decoupled:
            direction = add(direction, mul(decay, parameter))
        return sub(parameter, mul(lr, direction)), mean, square, step
