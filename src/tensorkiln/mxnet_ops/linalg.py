"""Linear algebra on batches of matrices. Factorisations run on the host, in float64."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.dtypes import FLOATS
from ..core.errors import ArgumentError, ShapeError
from ..core.primitive import Derivatives
from ..core.shapes import check_axis, common_dtype
from ..core.values import Array, Shape, Spec, Value, spec_of
from ..ops import indexing
from ..ops.rearrange import swap_axes
from ..prims import elementwise as e
from ..prims.broadcast import Sum, full
from ..prims.gather import positions, scatter_set
from ..prims.linalg import inverse
from ..prims.matmul import MatMul
from ..prims.shape import move_axis, reshape
from .host_calls import HostCall
from .rearranging import at_least_1d, diagonal_matrices, diagonals
from .table import operator

Values = Sequence[Value]
_times, _transposed_times, _times_transposed = MatMul(), MatMul(True, False), MatMul(False, True)


def _check(x: Value, square: bool = True) -> None:
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        raise ShapeError(f"{'square ' * square}matrices are needed, not shape {x.shape}")
    common_dtype("linalg", [spec_of(x)], FLOATS)


def _on_host(function: Callable[..., Any], gradient: Any, x: Value, *shapes: Shape) -> tuple[Value, ...]:
    return HostCall(function, tuple(Spec(shape, x.dtype) for shape in shapes), (), gradient)(x)


def _t(x: Value) -> Value:
    return swap_axes(x, -1, -2)


def _triangle(x: Value, lower: bool = True, strict: bool = False) -> Value:
    row, column = (positions(x.shape[-2:], axis) for axis in ((0, 1) if lower else (1, 0)))
    return e.where((e.less if strict else e.less_equal)(column, row), x, 0)


def _mirrored(x: Value) -> Value:
    """The symmetric matrix with the lower triangle of `x`."""
    return e.add(_triangle(x), _t(_triangle(x, strict=True)))


def _scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else e.mul(x, factor)


@operator("_linalg_gemm2 linalg_gemm2")
def gemm2(
    A: Value,
    B: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    axis: int = -2,
) -> Value:
    """`axis` is that of the matrices' rows."""
    _check(A, False)
    rows, usual = check_axis("gemm", axis, A.shape), A.ndim - 2
    if A.ndim != B.ndim:
        raise ShapeError(f"shapes {A.shape} and {B.shape} must have the same rank")
    found = MatMul(transpose_a, transpose_b)(move_axis(A, rows, usual), move_axis(B, rows, usual))
    return _scaled(move_axis(found, usual, rows), alpha)


@operator("_linalg_gemm linalg_gemm")
def gemm(
    A: Value,
    B: Value,
    C: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    beta: float = 1.0,
    axis: int = -2,
) -> Value:
    return e.add(
        gemm2(A, B, transpose_a=transpose_a, transpose_b=transpose_b, alpha=alpha, axis=axis),
        _scaled(C, beta),
    )


@operator("_linalg_syrk linalg_syrk")
def syrk(A: Value, *, transpose: bool = False, alpha: float = 1.0) -> Value:
    return gemm2(A, A, transpose_a=transpose, transpose_b=not transpose, alpha=alpha)


@operator("_linalg_trmm linalg_trmm")
def trmm(
    A: Value,
    B: Value,
    *,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1.0,
) -> Value:
    _check(A)
    factor = _triangle(A, lower)
    return _scaled(
        MatMul(False, transpose)(B, factor) if rightside else MatMul(transpose, False)(factor, B), alpha
    )


def _solution(a: Array, b: Array) -> Sequence[Array]:
    try:
        return (np.linalg.solve(a.astype(np.float64), b.astype(np.float64)),)
    except np.linalg.LinAlgError:
        raise ArgumentError(f"a matrix in shape {a.shape} is singular") from None


def _solution_gradient(grads: Values, args: Values, out: Values) -> Derivatives:
    by_right = solve(_t(args[0]), grads[0])
    return e.neg(_times_transposed(by_right, out[0])), by_right


def solve(a: Value, b: Value) -> Value:
    _check(a)
    if a.shape[:-1] != b.shape[:-1]:
        raise ShapeError(f"matrices of shape {a.shape} cannot be solved for shape {b.shape}")
    return HostCall(_solution, (spec_of(b),), (), _solution_gradient)(a, b)[0]


@operator("_linalg_trsm linalg_trsm")
def trsm(
    A: Value,
    B: Value,
    *,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1.0,
) -> Value:
    _check(A)
    factor = _t(_triangle(A, lower)) if transpose != rightside else _triangle(A, lower)
    return _scaled(_t(solve(factor, _t(B))) if rightside else solve(factor, B), alpha)


def _cholesky(a: Array) -> Sequence[Array]:
    try:
        return (np.linalg.cholesky(a.astype(np.float64)),)
    except np.linalg.LinAlgError:
        raise ArgumentError(f"a matrix in shape {a.shape} is not positive definite") from None


def _cholesky_gradient(grads: Values, args: Values, out: Values) -> Derivatives:
    # dA = L^-T copyltu(L^T dL) L^-1 / 2 (Seeger et al., 2017, who also give the rules below).
    upper = _t(out[0])
    return [e.mul(solve(upper, _t(solve(upper, _mirrored(_times(upper, grads[0]))))), 0.5)]


@operator("_linalg_potrf linalg_potrf _npi_cholesky")
def potrf(A: Value, *, lower: bool = True) -> Value:
    _check(A)
    found = _on_host(_cholesky, _cholesky_gradient, A if lower else _t(A), A.shape)[0]
    return found if lower else _t(found)


@operator("_linalg_potri linalg_potri")
def potri(A: Value, *, lower: bool = True) -> Value:
    """The inverse of the matrix whose Cholesky factor is `A`."""
    _check(A)
    return syrk(inverse(_triangle(A, lower)), transpose=lower)


@operator("_linalg_inverse linalg_inverse")
def invert(A: Value) -> Value:
    return inverse(A)


def _determinant(a: Array) -> Sequence[Array]:
    return (np.linalg.det(a.astype(np.float64)),)


def _per_matrix(x: Value, like: Value) -> Value:
    return reshape(x, (*like.shape[:-2], 1, 1))


def _determinant_gradient(grads: Values, args: Values, out: Values) -> Derivatives:
    # A singular matrix gets no gradient, so the identity can stand in for it.
    (a,), size = args, args[0].shape[-1]
    regular = e.where(_per_matrix(e.equal(out[0], 0), a), np.eye(size, dtype=a.dtype), a)
    return [e.mul(_per_matrix(e.mul(grads[0], out[0]), a), _t(inverse(regular)))]


@operator("_linalg_det linalg_det", outputs=("output0",))
def det(A: Value) -> Value:
    _check(A)
    return _on_host(_determinant, _determinant_gradient, A, A.shape[:-2] or (1,))[0]


def _log_determinant(a: Array) -> Sequence[Array]:
    return np.linalg.slogdet(a.astype(np.float64))


def _log_determinant_gradient(grads: Values, args: Values, out: Values) -> Derivatives:
    return _determinant_gradient(grads[1:], args, [e.absolute(out[0])])


@operator("_linalg_slogdet linalg_slogdet", outputs=2)
def slogdet(A: Value) -> tuple[Value, ...]:
    _check(A)
    return _on_host(_log_determinant, _log_determinant_gradient, A, *[A.shape[:-2] or (1,)] * 2)


def _eigenvectors(a: Array) -> Sequence[Array]:
    values, columns = np.linalg.eigh(a.astype(np.float64))
    rows = np.swapaxes(columns, -1, -2)
    # The largest entry of each vector is made positive.
    return rows * np.sign(np.take_along_axis(rows, np.abs(rows).argmax(-1)[..., None], -1)), values


def _eigenvectors_gradient(grads: Values, args: Values, out: Values) -> Derivatives:
    (by_vectors, by_values), (vectors, values) = grads, out
    column = reshape(values, (*values.shape, 1))
    gaps, turn = e.sub(column, _t(column)), _times_transposed(by_vectors, vectors)
    equal = e.equal(gaps, 0)
    middle = e.where(equal, 0, e.div(e.sub(turn, _t(turn)), e.mul(e.where(equal, 1, gaps), 2)))
    return [_times(_transposed_times(vectors, e.add(middle, diagonal_matrices(by_values, 0))), vectors)]


@operator("_linalg_syevd linalg_syevd", outputs=2)
def syevd(A: Value) -> tuple[Value, ...]:
    """The eigenvectors as rows, and the eigenvalues in rising order."""
    _check(A)
    return _on_host(_eigenvectors, _eigenvectors_gradient, A, A.shape, A.shape[:-1])


def _lq(a: Array) -> Sequence[Array]:
    return [np.swapaxes(x, -1, -2) for x in np.linalg.qr(np.swapaxes(a, -1, -2).astype(np.float64))]


def _lq_gradient(grads: Values, args: Values, out: Values) -> Derivatives:
    (by_q, by_lower), (q, lower) = grads, out
    middle = _mirrored(e.sub(_transposed_times(lower, by_lower), _times_transposed(by_q, q)))
    return [solve(_t(lower), e.add(by_q, _times(middle, q)))]


@operator("_linalg_gelqf linalg_gelqf", outputs=2)
def gelqf(A: Value) -> tuple[Value, ...]:
    """Orthonormal rows Q and a lower triangle L, with A = L Q."""
    _check(A, False)
    if A.shape[-2] > A.shape[-1]:
        raise ShapeError(f"the matrices must not be taller than wide, but have shape {A.shape}")
    return _on_host(_lq, _lq_gradient, A, A.shape, (*A.shape[:-1], A.shape[-2]))


@operator("_linalg_sumlogdiag linalg_sumlogdiag")
def sumlogdiag(A: Value) -> Value:
    return at_least_1d(reshape(Sum((A.ndim - 2,))(e.log(extractdiag(A))), A.shape[:-2]))


@operator("_linalg_extractdiag linalg_extractdiag")
def extractdiag(A: Value, *, offset: int = 0) -> Value:
    _check(A)
    return diagonals(A, offset)


@operator("_linalg_makediag linalg_makediag")
def makediag(A: Value, *, offset: int = 0) -> Value:
    return diagonal_matrices(at_least_1d(A), offset)


def _triangle_places(size: int, offset: int, lower: bool) -> tuple[Array, ...]:
    """A lower triangle is listed row by row, and an upper one column by column."""
    return np.tril_indices(size, -abs(offset))[:: 1 if offset < 0 or (lower and not offset) else -1]


@operator("_linalg_extracttrian linalg_extracttrian")
def extracttrian(A: Value, *, offset: int = 0, lower: bool = True) -> Value:
    _check(A)
    return indexing.take(A, (..., *_triangle_places(A.shape[-1], offset, lower)))


@operator("_linalg_maketrian linalg_maketrian")
def maketrian(A: Value, *, offset: int = 0, lower: bool = True) -> Value:
    side = int((2 * at_least_1d(A).shape[-1]) ** 0.5)
    if A.shape[-1:] != (side * (side + 1) // 2,):
        raise ShapeError(f"the last axis of shape {A.shape} cannot fill a triangle")
    size = side + abs(offset)
    blank = full((size, size, *A.shape[:-1]), 0, A.dtype)
    found = scatter_set(blank, move_axis(A, A.ndim - 1, 0), *_triangle_places(size, offset, lower))
    return move_axis(move_axis(found, 0, A.ndim), 0, A.ndim)
