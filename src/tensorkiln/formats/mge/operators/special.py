"""Operators that are random, check their inputs, or call the user's code."""

import weakref
from dataclasses import dataclass

from ....core import dtypes
from ....core.errors import ArgumentError, ShapeError
from ....core.values import Array, Spec, Value, concrete, spec_of
from ....ops import distributions
from ....ops.distributions import Normal
from ....ops.dropout import dropout
from ....ops.random import Stream, Uniform
from ....prims.broadcast import spread
from ....prims.effects import AssertEqual, Effect, host_call
from ....prims.elementwise import add, mul
from ....prims.gather import gather
from ....prims.pointwise import cast
from ....prims.reduce import ArgSort
from ..extern import ExternCall
from ..program import Operator, StoredType
from ..schema import EXTERN
from .table import MANY, integer, integers, operator

_FLOATS = ("Float32", "Float16")


@dataclass(frozen=True)
class _Following(Effect[Value]):
    """The first operand, once the second is known."""

    def infer(self, x: Spec, before: Spec) -> Spec:
        return x

    def reference(self, x: Array, before: Array) -> Array:
        return x

    def batch(self, size: int, x: Value, before: Value) -> Value:
        return self(spread(size, x), before)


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


def _stream(op: Operator) -> Stream:
    return _streams.setdefault(op, Stream(op["seed"]))


def _fresh_keys(op: Operator, count: int) -> tuple[Value, ...]:
    """Random keys that are new in every run, even of a compiled graph."""
    stream = _stream(op)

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


@operator("GammaRNG", "GammaRNG", 2)
@operator("BetaRNG", "BetaRNG", 2)
@operator("PoissonRNG", "PoissonRNG")
def _by_rejection(op: Operator, *args: Value) -> Value:
    stream, spec = _stream(op), Spec(args[0].shape, dtypes.float32)
    if any(spec_of(arg) != spec for arg in args):
        raise ShapeError(f"the parameters must all be {spec}")

    def draw(first: Array, *second: Array) -> list[Array]:
        if not all(((each > 0) & (each < 1e30)).all() for each in (first, *second)):
            raise ArgumentError(f"{op.kind}: the parameters must be positive and finite")
        if op.kind == "GammaRNG":
            return [concrete(mul(distributions.gamma(stream, first, spec.shape), *second))]
        if op.kind == "BetaRNG":
            return [concrete(distributions.beta(stream, first, second[0], spec.shape))]
        return [concrete(cast(distributions.poisson(stream, first, spec.shape), spec.dtype))]

    return host_call(op.kind, draw, args, [spec])[0]


def _random_order(op: Operator, length: int) -> Value:
    return ArgSort(0)(Uniform((length,))(*_fresh_keys(op, 1)))


@operator("PermutationRNG", "PermutationRNG", dtype=("Int32", "Int16", "Float32"))
def _permutation(op: Operator, length: Value) -> Value:
    return cast(_random_order(op, integer(length)), StoredType(op["dtype"]).carrier)


@operator("ShuffleRNG", "ShuffleRNG", outputs=2)
def _shuffle(op: Operator, x: Value) -> tuple[Value, Value]:
    order = _random_order(op, x.shape[0])
    return gather(x, order), order
