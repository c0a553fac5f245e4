"""Mixed precision: an interpreter that casts the operands of primitives by a policy.

It acts before the tape does, so casts are differentiated like any other primitive, and each gradient has
the dtype of its value. Backward passes do not see it.
"""

import contextlib
import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.dtypes import DType
from ..core.errors import DTypeError
from ..core.interpreter import Interpreter, stack, top_level
from ..core.primitive import Primitive
from ..core.values import Tracer, Value, spec_of
from ..prims.pointwise import cast


class Precision(enum.Enum):
    """What a policy asks for. Integers, booleans and float64 are never cast."""

    LOW = enum.auto()
    HIGH = enum.auto()
    # The first operand is low, and the parameters after it stay as they are.
    LOW_INPUT = enum.auto()
    # As given; or the widest among them, if the primitive needs one dtype.
    GIVEN = enum.auto()


@dataclass(frozen=True)
class Policy:
    low: DType
    high: DType
    precision_of: Callable[[Primitive[Any]], Precision]

    def __post_init__(self) -> None:
        if self.low not in _CAST or self.high not in _CAST:
            raise DTypeError(
                f"autocast: the dtypes must be among {dtypes.describe(_CAST)}, not {self.low} and {self.high}"
            )


_CAST = dtypes.HALVES | {dtypes.float32}


def _as(dtype: DType, x: Value) -> Value:
    return cast(x, dtype) if x.dtype in _CAST else x


def _one_dtype(prim: Primitive[Any], args: Sequence[Value]) -> Sequence[Value]:
    """Code that was written for one dtype may meet a result that the policy has changed."""
    if len(_CAST.intersection([arg.dtype for arg in args])) > 1:
        try:
            prim.infer(*map(spec_of, args))
        except DTypeError:
            return [_as(dtypes.float32, arg) for arg in args]
    return args


class Autocast(Interpreter):
    """It has no tracers, and shares the level beneath it, so that a tape is the same inside and outside."""

    name = "autocast"
    forward_only = True

    def __init__(self, policy: Policy) -> None:
        self.policy, self.level = policy, top_level()

    def dispatch(self, prim: Primitive[Any], args: Sequence[Any]) -> Any:
        token = stack.set(stack.get()[:-1])
        try:
            return prim(*self._operands(prim, args))
        finally:
            stack.reset(token)

    def _operands(self, prim: Primitive[Any], args: Sequence[Any]) -> Sequence[Any]:
        policy = self.policy
        precision = policy.precision_of(prim)
        if precision is Precision.LOW_INPUT:
            return [_as(policy.low, args[0]), *args[1:]]
        if precision is Precision.GIVEN:
            return _one_dtype(prim, prim.operands(args))
        dtype = policy.low if precision is Precision.LOW else policy.high
        # Python numbers are left for later, so that they are not rounded to the dtype that was given.
        return [_as(dtype, arg) if isinstance(arg, np.ndarray | Tracer) else arg for arg in args]


def current_policy() -> Policy | None:
    for entry in stack.get():
        if type(entry) is Autocast:
            return entry.policy
    return None


def set_policy(policy: Policy | None) -> None:
    """Cast by `policy` in this thread from now on, or with None, stop casting."""
    stack.set(tuple(entry for entry in stack.get() if type(entry) is not Autocast))
    if policy is not None:
        stack.set((*stack.get(), Autocast(policy)))


@contextlib.contextmanager
def autocast(policy: Policy | None) -> Iterator[None]:
    """`set_policy` for a block."""
    token = stack.set(stack.get())
    try:
        set_policy(policy)
        yield
    finally:
        stack.reset(token)


def lowered(x: Value) -> Value:
    """`x` as an operand of a product. Front ends call this first, as promoting would widen it in vain."""
    policy = current_policy() if stack.get() else None
    return x if policy is None else _as(policy.low, x)


def raised(x: Value) -> Value:
    """`x` in the high precision, for a formula that is to run in it from its first step."""
    policy = current_policy() if stack.get() else None
    return x if policy is None else _as(policy.high, x)
