"""The elementwise family: shared rules for primitives that treat every position alike.

A member gives one partial derivative per operand, as a formula that scales `g`. The Jacobian is
diagonal, so the same formula serves both modes. Its parameters say what it reads, and with that
what the tape keeps: `x`, `y` and `z` are the operands, and `out` is the result.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ..core import dtypes
from ..core.dtypes import DType
from ..core.errors import DTypeError
from ..core.primitive import Composite, Derivatives, Kept, Out, Primitive
from ..core.shapes import broadcast_shapes, common_dtype
from ..core.values import Array, Spec, Tracer, Value, scalar
from .broadcast import broadcast_to, sum_to
from .shape import align_batched

Formula: TypeAlias = Callable[..., Value]
# None stands for an operand that has no derivative.
Partials: TypeAlias = tuple[Formula | None, ...]

_POSITIONS = {"x": 0, "y": 1, "z": 2, "out": -1}


def unchanged(g: Value) -> Value:
    """The partial derivative 1."""
    return g


@dataclass(frozen=True)
class Pointwise(Primitive[Out]):
    """Operands broadcast against each other, and may be Python numbers."""

    def operands(self, args: Sequence[Any]) -> Sequence[Value]:
        for arg in args:
            if not isinstance(arg, np.ndarray | Tracer):
                break
        else:
            return args
        known = [arg.dtype for arg in args if isinstance(arg, np.ndarray | Tracer)]
        if not known:
            raise DTypeError(f"{self.name}: at least one operand must be a value, to fix the dtype")
        dtype = next((dtype for dtype in known if dtype != dtypes.bool_), dtypes.bool_)
        return [arg if isinstance(arg, np.ndarray | Tracer) else scalar(arg, dtype) for arg in args]

    def batch(self, size: int, *args: Value) -> Out:
        ndim = max(arg.ndim for arg in args)
        return self(*[align_batched(arg, ndim) for arg in args])


@dataclass(frozen=True)
class _WithPartials(Pointwise[Value]):
    label: str
    function: Callable[..., Any] = field(repr=False)
    partials: Partials = field(default=(), repr=False)
    accepts: frozenset[DType] = field(default=dtypes.FLOATS, repr=False)

    @property
    def name(self) -> str:
        return self.label

    def infer(self, *args: Spec) -> Spec:
        shape = broadcast_shapes(self.name, *[arg.shape for arg in args])
        return Spec(shape, common_dtype(self.name, args, self.accepts))

    @functools.cached_property
    def _scalings(self) -> dict[int, tuple[Formula, tuple[int, ...]]]:
        """Per operand: its partial derivative as one fused primitive, and the positions that it reads."""
        found: dict[int, tuple[Formula, tuple[int, ...]]] = {}
        for index, partial in enumerate(self.partials):
            if partial is not None:
                reads = tuple(_POSITIONS[name] for name in list(inspect.signature(partial).parameters)[1:])
                found[index] = partial if partial is unchanged else Fused(f"{self.name}_grad", partial), reads
        return found

    def _scale(self, index: int, g: Value, args: Sequence[Value], out: Value) -> Value:
        partial, reads = self._scalings[index]
        return partial(g, *[out if position < 0 else args[position] for position in reads])

    def keeps(self, needed: Sequence[bool]) -> Kept:
        reads = {at for index, (_, positions) in self._scalings.items() if needed[index] for at in positions}
        return Kept([position for position in reads if position >= 0], (0,) if -1 in reads else ())

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        scalings = self._scalings
        return [
            sum_to(self._scale(index, grad, args, out), arg.shape)
            if needed[index] and index in scalings
            else None
            for index, arg in enumerate(args)
        ]

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: Value) -> Value | None:
        terms = [
            self._scale(index, tangent, args, out)
            for index, tangent in enumerate(tangents)
            if tangent is not None and index in self._scalings
        ]
        return broadcast_to(functools.reduce(add, terms), out.shape) if terms else None


@dataclass(frozen=True)
class Elementwise(_WithPartials):
    """An elementwise primitive defined by a NumPy `function`. Operands share one dtype."""

    def reference(self, *args: Array) -> Array:
        wide = [arg.astype(dtypes.widened(arg.dtype), copy=False) for arg in args]
        return np.asarray(self.function(*wide)).astype(args[-1].dtype, copy=False)


@dataclass(frozen=True)
class Predicate(Elementwise):
    """An elementwise primitive with a boolean result."""

    def infer(self, *args: Spec) -> Spec:
        return Spec(super().infer(*args).shape, dtypes.bool_)

    def reference(self, *args: Array) -> Array:
        return np.asarray(self.function(*args))


@dataclass(frozen=True)
class Fused(_WithPartials, Composite[Value]):
    """A `function` written with elementwise primitives, which runs as one kernel.

    Halves are computed in float32. Boolean operands are masks. Without `partials`, derivatives
    follow from the formula.
    """

    def infer(self, *args: Spec) -> Spec:
        shape = broadcast_shapes(self.name, *[arg.shape for arg in args])
        data = [arg for arg in args if arg.dtype != dtypes.bool_] or args
        return Spec(shape, common_dtype(self.name, data, self.accepts))

    def decompose(self, *args: Value) -> Value:
        result = self.infer(*[Spec(arg.shape, arg.dtype) for arg in args])
        return broadcast_to(cast(self.function(*map(widen, args)), result.dtype), result.shape)

    def has_rule(self, rule: str) -> bool:
        return rule == "batch" or bool(self.partials)


def fused(*partials: Formula | None, accepts: frozenset[DType] = dtypes.FLOATS) -> Callable[[Formula], Fused]:
    """Turn an elementwise formula into a primitive with the given partial derivatives."""
    return lambda formula: Fused(formula.__name__.lstrip("_"), formula, partials, accepts)


@dataclass(frozen=True)
class Cast(Pointwise[Value]):
    """Convert to `dtype`. Integers wrap around.

    Floats are truncated and saturate, with NaN as 0; they reach narrower integers by way of int32.
    """

    dtype: DType

    def infer(self, x: Spec) -> Spec:
        return Spec(x.shape, self.dtype)

    def reference(self, x: Array) -> Array:
        x = x.astype(dtypes.widened(x.dtype), copy=False)
        if x.dtype not in dtypes.FLOATS or self.dtype not in dtypes.INTEGERS:
            return x.astype(self.dtype)
        via = self.dtype if self.dtype.itemsize >= 4 else dtypes.int32
        low, high = (np.array(end, via) for end in (dtypes.lowest(via), dtypes.highest(via)))
        inside = np.where(np.isnan(x), 0, x).astype(via)
        return np.where(x <= float(low), low, np.where(x >= float(high), high, inside)).astype(self.dtype)

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept()

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [cast(grad, args[0].dtype) if args[0].dtype in dtypes.FLOATS else None]

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: Value) -> Value | None:
        return None if tangents[0] is None else self(tangents[0])


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else Cast(dtype)(x)


def widen(x: Value) -> Value:
    """Halves as float32; anything else as it is."""
    return cast(x, dtypes.widened(x.dtype))


# The family's own forward rule needs this member.
add = Elementwise("add", np.add, (unchanged, unchanged), dtypes.NUMBERS)
