"""Linear algebra."""

import math
from typing import Any

import numpy as np

from ._borrowed import borrowed
from ._calls import apply, listed, operand

cond = borrowed(np.linalg.cond)
eig = borrowed(np.linalg.eig)
eigh = borrowed(np.linalg.eigh)
eigvals = borrowed(np.linalg.eigvals)
eigvalsh = borrowed(np.linalg.eigvalsh)
lstsq = borrowed(np.linalg.lstsq)
matrix_power = borrowed(np.linalg.matrix_power)
matrix_rank = borrowed(np.linalg.matrix_rank)
multi_dot = borrowed(np.linalg.multi_dot)
pinv = borrowed(np.linalg.pinv)
qr = borrowed(np.linalg.qr)
tensorsolve = borrowed(np.linalg.tensorsolve)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """Vector norms and the Frobenius norm have gradients. NumPy computes the other matrix norms."""
    of_matrices = getattr(x, "ndim", 1) == 2 if axis is None else np.size(axis) == 2
    if ord in (None, "fro") or not of_matrices:
        ord, flag = (2, -2 if axis is None else 1) if ord in (None, "fro") else (ord, -1)
        axes = None if axis is None else tuple(np.atleast_1d(axis).tolist())
        return apply("_npi_norm", x, ord=ord, axis=axes, keepdims=keepdims, flag=flag)
    return borrowed(np.linalg.norm)(x, ord, axis, keepdims)


def cholesky(a: Any) -> Any:
    return apply("_npi_cholesky", a)


def inv(a: Any) -> Any:
    return apply("_linalg_inverse", a)


def tensorinv(a: Any, ind: int = 2) -> Any:
    shape = operand(a).shape
    if not 0 < ind < len(shape):
        raise ValueError(f"tensorinv: ind must lie between 0 and {len(shape)}, not {ind}")
    return inv(operand(a).reshape(math.prod(shape[:ind]), -1)).reshape(shape[ind:] + shape[:ind])


def _per_matrix(found: Any, a: Any) -> Any:
    return found.reshape(()) if getattr(operand(a), "ndim", 0) == 2 else found


def det(a: Any) -> Any:
    return _per_matrix(apply("_linalg_det", a), a)


def slogdet(a: Any) -> list[Any]:
    return [_per_matrix(part, a) for part in listed(apply("_linalg_slogdet", a))]


def solve(a: Any, b: Any) -> Any:
    return apply("_npi_solve", a, b)


def svd(a: Any) -> tuple[Any, ...]:
    """The reduced decomposition `(u, s, vt)`."""
    return tuple(apply("_npi_svd", a))
