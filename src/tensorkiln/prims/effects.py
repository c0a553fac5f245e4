"""Primitives that do more than compute: checks, callbacks and messages to other processes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.errors import ShapeError, TensorkilnError
from ..core.primitive import Derivatives, Kept, Out, Primitive
from ..core.values import Array, Spec, Value, spec_of
from .broadcast import spread


class CheckError(TensorkilnError):
    """A check on computed numbers failed."""


@dataclass(frozen=True)
class Effect(Primitive[Out]):
    """Runs in Python. A replay runs each once, in program order, whether or not its result is used."""

    has_effects = True

    def evaluate(self, args: Sequence[Any]) -> Out:
        self.infer(*map(spec_of, args))
        return self.reference(*args)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class HostCall(Effect[tuple[Value, ...]]):
    """One call of a Python function on arrays. See `host_call`."""

    multiple_results = True
    label: str
    function: Callable[..., Sequence[Array]] = field(repr=False)
    results: tuple[Spec, ...]
    # True if the function takes values on a device as they are, and not copies on the host.
    takes_placed: bool = field(default=False, repr=False)

    @property
    def name(self) -> str:
        return self.label

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        return self.results

    def reference(self, *args: Array) -> tuple[Array, ...]:
        results = tuple(self.function(*args))
        if (specs := tuple(map(spec_of, results))) != self.results:
            raise ShapeError(f"{self.name}: expected results {list(self.results)}, but got {list(specs)}")
        return results

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept()

    def vjp(self, grad: Derivatives, args: Sequence[Value], out: Any, needed: Sequence[bool]) -> Derivatives:
        return [None] * len(args)

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: tuple[Value, ...]) -> Derivatives:
        return [None] * len(out)

    def batch(self, size: int, *args: Value) -> tuple[Value, ...]:
        def for_each(*stacks: Array) -> list[Array]:
            outs = [np.empty(shape, dtype) for shape, dtype in stacked]
            for index in range(size):
                results = self.reference(*[stack[index % len(stack), ...] for stack in stacks])
                for out, result in zip(outs, results, strict=True):
                    out[index] = result
            return outs

        stacked = [Spec((size, *shape), dtype) for shape, dtype in self.results]
        return host_call(self.label, for_each, args, stacked)


def host_call(
    label: str,
    function: Callable[..., Sequence[Array]],
    args: Sequence[Value],
    results: Sequence[Spec],
    takes_placed: bool = False,
) -> tuple[Value, ...]:
    """Call `function` on the arrays behind `args`, which it must not write to, also from a replayed graph.

    Its results are constants to derivatives; `call_with_derivative` can give it one.
    """
    # Not interned: the table of instances would keep alive whatever the function refers to.
    prim: HostCall = type.__call__(HostCall, label, function, tuple(results), takes_placed)
    return prim(*args)


@dataclass(frozen=True)
class AssertEqual(Effect[Value]):
    """`(expected, actual)` to `expected`, raising `error` if they differ by more than `tolerance`.

    Differences count relative to the smaller magnitude, where that exceeds 1. `verbose` prints the largest.
    """

    tolerance: float
    verbose: bool = False
    error: type[Exception] = field(default=CheckError, repr=False)

    def infer(self, expected: Spec, actual: Spec) -> Spec:
        if expected.shape != actual.shape and not expected.size == actual.size == 1:
            raise ShapeError(f"{self.name}: shapes {expected.shape} and {actual.shape} differ")
        return expected

    def reference(self, expected: Array, actual: Array) -> Array:
        left, right = expected.astype(np.float64), actual.astype(np.float64)
        with np.errstate(all="ignore"):
            errors = abs(left - right) / np.maximum(np.minimum(abs(left), abs(right)), 1)
        largest = float(np.where(left == right, 0.0, errors).max(initial=0.0))
        if self.verbose:
            print(f"{self.name}: the largest error is {largest:g}")
        if not largest <= self.tolerance:
            raise self.error(
                f"{self.name}: the largest error is {largest:g}, and at most {self.tolerance:g} is allowed"
            )
        return expected

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept()

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [grad, None]

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: Value) -> Value | None:
        return tangents[0]

    def batch(self, size: int, expected: Value, actual: Value) -> Value:
        return self(spread(size, expected), spread(size, actual))
