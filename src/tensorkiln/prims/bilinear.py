"""The family of primitives that are linear in each of two operands."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from ..core import dtypes
from ..core.errors import ShapeError
from ..core.primitive import Composite, Derivatives, Kept, Primitive
from ..core.shapes import broadcast_shapes, common_dtype
from ..core.values import Spec, Value
from .broadcast import sum_to
from .elementwise import add


@dataclass(frozen=True)
class Bilinear(Primitive[Value]):
    def transpose_left(self, grad: Value, x: Value, y: Value) -> Value:
        """The cotangent of `x`, of which only the shape may be read."""
        raise NotImplementedError

    def transpose_right(self, grad: Value, x: Value, y: Value) -> Value:
        """The cotangent of `y`, of which only the shape may be read."""
        raise NotImplementedError

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept([1 - index for index in (0, 1) if needed[index]])

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        x, y = args
        return [
            self.transpose_left(grad, x, y) if needed[0] else None,
            self.transpose_right(grad, x, y) if needed[1] else None,
        ]

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: Value) -> Value:
        (dx, dy), (x, y) = tangents, args
        terms = ([] if dx is None else [self(dx, y)]) + ([] if dy is None else [self(x, dy)])
        return functools.reduce(add, terms)


@dataclass(frozen=True)
class WithBias(Composite[Value]):
    """`product(x, y) + bias`, so that the kernel of the product can add the bias as it stores."""

    product: Bilinear

    def infer(self, x: Spec, y: Spec, bias: Spec) -> Spec:
        out: Spec = self.product.infer(x, y)
        name = self.product.name
        if broadcast_shapes(f"{name} bias", out.shape, bias.shape) != out.shape:
            raise ShapeError(
                f"{name}: a bias of shape {bias.shape} does not fit a result of shape {out.shape}"
            )
        return Spec(out.shape, common_dtype(name, [out, bias], dtypes.NUMBERS))

    def decompose(self, x: Value, y: Value, bias: Value) -> Value:
        return add(self.product(x, y), bias)

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return self.product.keeps(needed[:2])

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        by_bias = sum_to(grad, args[2].shape) if needed[2] else None
        return [*self.product.vjp(grad, args[:2], out, needed[:2]), by_bias]
