"""Operators that are random, check their inputs, or call the user's code."""

import weakref
from dataclasses import dataclass

from ....core import dtypes
from ....core.values import Array, Spec, Value, concrete
from ....ops.distributions import Normal
from ....ops.dropout import dropout
from ....ops.random import Stream, Uniform
from ....prims.effects import AssertEqual, Effect, host_call
from ....prims.elementwise import add, mul
from ....prims.pointwise import cast
from ..extern import ExternCall
from ..program import Operator, StoredType
from ..schema import EXTERN
from .table import MANY, integers, operator

_FLOATS = ("Float32", "Float16")


@dataclass(frozen=True)
class _Following(Effect[Value]):
    """The first operand, once the second is known."""

    def infer(self, x: Spec, before: Spec) -> Spec:
        return x

    def reference(self, x: Array, before: Array) -> Array:
        return x


@operator("AssertEqual", "AssertEqual", (2, 3))
def _assert_equal(op: Operator, expected: Value, actual: Value, error: Value | None = None) -> Value:
    if error is not None and op.inputs[0] is op.inputs[1]:
        # The point of this one is that `error` gets computed, with the checks that lead to it.
        return _Following()(expected, error)
    return AssertEqual(op["maxerr"], op["verbose"])(expected, actual)


@operator(EXTERN, None, (0, MANY), outputs=lambda op: len(ExternCall.from_blobs(op.blobs).results))
def _call_extern(op: Operator, *args: Value) -> tuple[Value, ...]:
    return ExternCall.from_blobs(op.blobs)(*args)


_streams: weakref.WeakKeyDictionary[Operator, Stream] = weakref.WeakKeyDictionary()


def _fresh_keys(op: Operator, count: int) -> tuple[Value, ...]:
    """Random keys that are new in every run, even of a compiled graph."""
    stream = _streams.setdefault(op, Stream(op["seed"]))

    def draw() -> list[Array]:
        return [concrete(word) for _ in range(count) for word in stream.next_key()]

    return host_call("random_key", draw, (), [Spec((), dtypes.uint32)] * 2 * count)


@operator("UniformRNG", "UniformRNG", dtype=_FLOATS)
def _uniform(op: Operator, shape: Value) -> Value:
    return cast(Uniform(integers(shape))(*_fresh_keys(op, 1)), StoredType(op["dtype"]).carrier)


@operator("GaussianRNG", "GaussianRNG", dtype=_FLOATS)
def _normal(op: Operator, shape: Value) -> Value:
    standard = Normal(integers(shape))(*_fresh_keys(op, 2))
    return cast(add(mul(standard, op["std"]), op["mean"]), StoredType(op["dtype"]).carrier)


@operator("Dropout", "Dropout", outputs=2)
def _dropout(op: Operator, x: Value) -> tuple[Value, None]:
    first, second = _fresh_keys(op, 1)
    return dropout(x, op["drop_prob"], (first, second)), None
