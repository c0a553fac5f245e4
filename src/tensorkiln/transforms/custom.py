"""Functions that bring their own derivative."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ..core.dtypes import FLOATS
from ..core.errors import ArgumentError, ShapeError
from ..core.interpreter import top_level
from ..core.primitive import Composite, Derivatives, Kept
from ..core.values import Tracer, Value, is_stored
from ..prims.broadcast import or_zeros, sum_to, zeros_like
from ..prims.pointwise import cast
from ..prims.shape import reshape, stop_gradient
from .batching import vmap
from .tape import vjp

# Maps the cotangents of the results to those of the operands.
Pullback: TypeAlias = Callable[[Derivatives], Derivatives]
Differentiable: TypeAlias = Callable[..., tuple[Sequence[Value], Pullback]]


def call_with_derivative(label: str, function: Differentiable, args: Sequence[Value]) -> tuple[Value, ...]:
    """Call `function`, which returns its results and a pullback that every derivative then goes through.

    It normally runs once. Under other transforms it runs again just before its pullback, so that what it
    saves belongs to the transforms that are active by then.
    """
    # Not interned: the table of instances would keep alive whatever the function has saved.
    prim: CustomDerivative = type.__call__(CustomDerivative, label, function, top_level() > 0)
    return prim(*args)


@dataclass(frozen=True)
class CustomDerivative(Composite[tuple[Value, ...]]):
    """One call of a function with its own pullback. See `call_with_derivative`."""

    multiple_results = True
    label: str
    function: Differentiable = field(repr=False)
    # True if another transform may differentiate the pullback.
    nested: bool = field(default=False, repr=False)
    # Holds the pullback once the function has run on bare arrays.
    _made: list[Pullback] = field(default_factory=list, init=False, repr=False, compare=False)

    @property
    def name(self) -> str:
        return self.label

    def decompose(self, *args: Value) -> tuple[Value, ...]:
        return tuple(self.function(*args)[0])

    def evaluate(self, args: Sequence[Any]) -> tuple[Value, ...]:
        results, pullback = self.function(*args)
        self._made[:] = [pullback]
        # The function may have used tracked values that are not among its operands.
        return tuple(map(stop_gradient, results))

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept(() if self._made and not self.nested else range(len(needed)))

    def _pull(self, pullback: Pullback, grads: Derivatives, args: Sequence[Value]) -> Derivatives:
        found = pullback(grads)
        if len(found) != len(args):
            raise ArgumentError(f"{self.name}: backward gave {len(found)} gradients for {len(args)} inputs")
        return [
            None if grad is None else self._fitted(grad, arg) for grad, arg in zip(found, args, strict=True)
        ]

    def _fitted(self, grad: Value, arg: Value) -> Value:
        if [n for n in grad.shape if n != 1] != [n for n in arg.shape if n != 1]:
            raise ShapeError(
                f"{self.name}: backward gave a gradient of shape {grad.shape} for an input of {arg.shape}"
            )
        return cast(reshape(grad, arg.shape), arg.dtype)

    def _pullback(self, args: Sequence[Value]) -> Pullback:
        if self.nested and any(isinstance(arg, Tracer) and not is_stored(arg) for arg in args):
            self._made.clear()
        return self._made[0] if self._made else self.function(*args)[1]

    def vjp(
        self, grad: Derivatives, args: Sequence[Value], out: tuple[Value, ...], needed: Sequence[bool]
    ) -> Derivatives:
        return self._pull(self._pullback(args), grad, args)

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: tuple[Value, ...]) -> Derivatives:
        # A pullback is linear, so its own pullback is the forward derivative.
        pullback, floats = self._pullback(args), [i for i, part in enumerate(out) if part.dtype in FLOATS]

        def pull(*grads: Value) -> list[Value]:
            given = dict(zip(floats, grads, strict=True))
            return list(
                map(or_zeros, self._pull(pullback, list(map(given.get, range(len(out)))), args), args)
            )

        _, push = vjp(pull, *[zeros_like(out[i]) for i in floats])
        found = dict(zip(floats, push(list(map(or_zeros, tangents, args))), strict=True))
        return list(map(found.get, range(len(out))))

    def batch(self, size: int, *args: Value) -> tuple[Value, ...]:
        mapped, count = [arg.shape[0] == size for arg in args], len(args)

        def pull_example(*values: Value) -> list[Value]:
            operands = values[:count]
            return list(
                map(or_zeros, self._pull(self.function(*operands)[1], values[count:], operands), operands)
            )

        def stacked(*stacks: Value) -> tuple[Sequence[Value], Pullback]:
            operands = [
                x if flag else reshape(x, x.shape[1:]) for x, flag in zip(stacks, mapped, strict=True)
            ]
            results = vmap(self.decompose, operands, mapped)

            def pullback(grads: Derivatives) -> Derivatives:
                given = list(map(or_zeros, grads, results))
                found = vmap(pull_example, operands + given, mapped + [True] * len(given))
                return [
                    sum_to(g, x.shape) if x.dtype in FLOATS else None
                    for g, x in zip(found, stacks, strict=True)
                ]

            return results, pullback

        return call_with_derivative(self.label, stacked, args)
