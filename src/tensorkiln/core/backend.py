"""What the core asks of a back end."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from .dtypes import DType
from .values import Array, Shape

if TYPE_CHECKING:
    from .primitive import Primitive

# Takes the operands, and returns what the primitive returns.
Plan: TypeAlias = Callable[..., Any]


class Backend(Protocol):
    """Makes plans. The core has run the shape rule before it asks for one, and caches the answer."""

    name: str
    # Maps operands to a key of all that a plan may depend on, or to None if one is not a bare array.
    signature: Callable[..., Hashable | None]

    def plan(self, prim: Primitive[Any], args: Sequence[Array]) -> Plan:
        """A function that applies `prim` to any operands with the signature of `args`."""

    def plan_in_place(self, prim: Primitive[Any], args: Sequence[Array]) -> Plan | None:
        """Like `plan`, but result i overwrites operand i. None if that cannot be done."""

    def empty(self, shape: Shape, dtype: DType) -> Array:
        """A new row-major array."""
