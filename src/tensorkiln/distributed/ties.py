"""Derivatives of exchanges in which a rank has no operand or no result.

Nothing would lead its backward pass to such an exchange, and the other ranks would wait for it in vain.
So the exchange gets an extra operand from each recording, and an extra result that each must visit.
"""

from collections.abc import Callable
from typing import Protocol, TypeAlias

import numpy as np

from ..core.primitive import Derivatives
from ..core.values import Value
from ..transforms.custom import Pullback, call_with_derivative

MaybeValue: TypeAlias = Value | None


class Recordings(Protocol):
    """The front end's gradient recordings that are under way."""

    def follow(self, value: Value) -> bool:
        """Whether one of them would give `value` a gradient."""

    def anchors(self) -> list[Value]:
        """A new watched scalar from each."""

    def must_visit(self, value: Value) -> None:
        """Make each start its backward pass from `value` too, with a zero cotangent."""


def tied(
    op: str,
    x: MaybeValue,
    forward: Callable[[MaybeValue], MaybeValue],
    pull: Callable[[MaybeValue], MaybeValue],
    recordings: Recordings,
) -> MaybeValue:
    """`forward(x)`. Each backward pass calls `pull`, with None if the result has no gradient."""
    anchors = recordings.anchors()
    if not anchors:
        return forward(x)

    def pullback(grads: Derivatives) -> Derivatives:
        found = pull(grads[1] if len(grads) > 1 else None)
        return [None] * len(anchors) + ([] if x is None else [found])

    def function(*args: Value) -> tuple[list[Value], Pullback]:
        result = forward(None if x is None else args[-1])
        return [np.zeros((), np.float32), *([] if result is None else [result])], pullback

    token, *results = call_with_derivative(op, function, anchors + ([] if x is None else [x]))
    recordings.must_visit(token)
    return results[0] if results else None
