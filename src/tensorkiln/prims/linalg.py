"""Matrix factorisations over the last two axes. They run on the host, in float64."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core import dtypes
from ..core.dtypes import DType
from ..core.errors import ArgumentError, ShapeError, TransformError
from ..core.primitive import Derivatives, Kept, Primitive
from ..core.shapes import common_dtype
from ..core.values import Array, Spec, Value
from .broadcast import Sum, or_zeros
from .elementwise import add, div, equal, mul, neg, sub, where
from .gather import positions
from .matmul import MatMul
from .shape import move_axis, reshape

_product, _first_transposed, _second_transposed = MatMul(), MatMul(True, False), MatMul(False, True)


def _matrix_dtype(op: str, x: Spec) -> DType:
    if x.ndim < 2:
        raise ShapeError(f"{op}: needs matrices, but shape {x.shape} has fewer than two axes")
    return common_dtype(op, [x], dtypes.FLOATS)


@dataclass(frozen=True)
class Inverse(Primitive[Value]):
    def infer(self, x: Spec) -> Spec:
        _matrix_dtype(self.name, x)
        if x.shape[-1] != x.shape[-2]:
            raise ShapeError(f"inverse: needs square matrices, not shape {x.shape}")
        return x

    def reference(self, x: Array) -> Array:
        try:
            return np.linalg.inv(x.astype(np.float64)).astype(x.dtype)
        except np.linalg.LinAlgError:
            raise ArgumentError(f"inverse: a matrix in shape {x.shape} is singular") from None

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept((), (0,))

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [neg(_second_transposed(_first_transposed(out, grad), out))]

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: Value) -> Value:
        return neg(_product(_product(out, or_zeros(tangents[0], out)), out))

    def batch(self, size: int, x: Value) -> Value:
        return self(x)


def _transposed(x: Value) -> Value:
    return move_axis(x, x.ndim - 1, x.ndim - 2)


def _as_row(s: Value) -> Value:
    return reshape(s, (*s.shape[:-1], 1, s.shape[-1]))


def _on_diagonal(x: Value, rank: int) -> Value:
    return where(equal(positions((rank, rank), 0), positions((rank, rank), 1)), x, 0)


def _over_gaps(x: Value, row: Value) -> Value:
    """`x[i, j] / (s[j]**2 - s[i]**2)`, and 0 where the two singular values are equal."""
    squares = mul(row, row)
    gaps = sub(squares, _transposed(squares))
    tied = equal(gaps, 0)
    return where(tied, 0, div(x, where(tied, 1, gaps)))


def _symmetrised(x: Value) -> Value:
    return add(x, _transposed(x))


def _outside(basis: Value, x: Value, row: Value) -> Value:
    """The part of `x` outside the span of `basis`, over the singular values."""
    return div(sub(x, _product(basis, _first_transposed(basis, x))), row)


@dataclass(frozen=True)
class Svd(Primitive[tuple[Value, ...]]):
    """`(u, s, vt)` with falling `s`, whose product is the operand. With `full`, `u` and `vt` are square."""

    multiple_results = True
    full: bool = False

    def infer(self, x: Spec) -> tuple[Spec, ...]:
        dtype = _matrix_dtype(self.name, x)
        *batch, rows, columns = x.shape
        rank = min(rows, columns)
        shapes = (rows, rows if self.full else rank), (rank,), (columns if self.full else rank, columns)
        return tuple(Spec((*batch, *shape), dtype) for shape in shapes)

    def reference(self, x: Array) -> tuple[Array, ...]:
        wide = x.astype(np.float64)
        if not np.isfinite(wide).all():
            raise ArgumentError(f"svd: a matrix in shape {x.shape} holds NaN or infinity")
        return tuple(part.astype(x.dtype) for part in np.linalg.svd(wide, self.full))

    def _factors(self, out: tuple[Value, ...]) -> tuple[Value, Value, Value]:
        u, s, vt = out
        if u.shape[-1] != vt.shape[-2]:
            raise TransformError("svd: the full factors of a matrix that is not square have no derivative")
        return u, _as_row(s), _transposed(vt)

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept((), (0, 1, 2))

    def vjp(
        self, grad: Derivatives, args: Sequence[Value], out: tuple[Value, ...], needed: Sequence[bool]
    ) -> Derivatives:
        # The transpose of `jvp`, term by term.
        u, row, v = self._factors(out)
        by_u, by_v = grad[0], None if grad[2] is None else _transposed(grad[2])
        rank = row.shape[-1]
        core = _on_diagonal(_as_row(or_zeros(grad[1], out[1])), rank)
        if by_u is not None:
            core = add(core, mul(_symmetrised(_over_gaps(_first_transposed(u, by_u), row)), row))
        if by_v is not None:
            core = add(core, mul(_transposed(row), _symmetrised(_over_gaps(_first_transposed(v, by_v), row))))
        total = _second_transposed(_product(u, core), v)
        if by_u is not None and u.shape[-2] > rank:
            total = add(total, _second_transposed(_outside(u, by_u, row), v))
        if by_v is not None and v.shape[-2] > rank:
            total = add(total, _second_transposed(u, _outside(v, by_v, row)))
        return [total]

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: tuple[Value, ...]) -> Derivatives:
        # With p = u' dx v, the diagonal of p moves s. The rest rotates u and v within their spans.
        u, row, v = self._factors(out)
        dx, rank = or_zeros(tangents[0], args[0]), row.shape[-1]
        p = _first_transposed(u, _product(dx, v))
        du = _product(u, _over_gaps(_symmetrised(mul(p, row)), row))
        dv = _product(v, _over_gaps(_symmetrised(mul(_transposed(row), p)), row))
        if u.shape[-2] > rank:
            du = add(du, _outside(u, _product(dx, v), row))
        if v.shape[-2] > rank:
            dv = add(dv, _outside(v, _first_transposed(dx, u), row))
        return du, reshape(Sum((p.ndim - 1,))(_on_diagonal(p, rank)), out[1].shape), _transposed(dv)

    def batch(self, size: int, x: Value) -> tuple[Value, ...]:
        return self(x)


inverse = Inverse()
