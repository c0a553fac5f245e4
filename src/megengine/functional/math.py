"""Reductions, sorting and linear algebra."""

from typing import Any

from tensorkiln.core import dtypes
from tensorkiln.core.errors import ShapeError
from tensorkiln.core.values import Value
from tensorkiln.ops import arithmetic, indexing, products, reductions
from tensorkiln.prims import elementwise as ew
from tensorkiln.prims import linalg
from tensorkiln.prims.broadcast import Sum
from tensorkiln.prims.gather import gather
from tensorkiln.prims.ranking import TopK
from tensorkiln.prims.reduce import Max, Mean, Min, Prod
from tensorkiln.transforms.autocast import autocast, raised

from ..core.tensor import operations
from ..core.tensor.arguments import as_int, as_number
from ..core.tensor.operations import as_float, reduce, unary
from ..core.tensor.promotion import as_value, promote
from ..tensor import Tensor, wrap

__all__ = [
    "argmax",
    "argmin",
    "argsort",
    "dot",
    "isinf",
    "isnan",
    "matinv",
    "matmul",
    "max",
    "mean",
    "min",
    "norm",
    "normalize",
    "prod",
    "sign",
    "sort",
    "std",
    "sum",
    "svd",
    "topk",
    "var",
]


def sum(inp: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The sum along `axis`, or of all elements."""
    return wrap(reduce("sum", Sum, as_value(inp), axis, keepdims))


def prod(inp: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The product along `axis`, or of all elements."""
    return wrap(reduce("prod", Prod, as_value(inp), axis, keepdims))


def mean(inp: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The average along `axis`, or of all elements."""
    return wrap(reduce("mean", Mean, as_value(inp), axis, keepdims))


def max(inp: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The maximum along `axis`, or of all elements."""
    return wrap(reduce("max", Max, as_value(inp), axis, keepdims))


def min(inp: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The minimum along `axis`, or of all elements."""
    return wrap(reduce("min", Min, as_value(inp), axis, keepdims))


def var(inp: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The population variance along `axis`, or of all elements."""
    return wrap(reduce("var", reductions.Variance, as_value(inp), axis, keepdims))


def argmax(inp: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The first position of the maximum along `axis`, or of all elements."""
    return wrap(reduce("argmax", reductions.position_of_max, as_value(inp), axis, keepdims))


def argmin(inp: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The first position of the minimum along `axis`, or of all elements."""
    return wrap(reduce("argmin", reductions.position_of_min, as_value(inp), axis, keepdims))


def std(inp: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The population standard deviation along `axis`, or of all elements."""
    return wrap(ew.sqrt(reduce("std", reductions.Variance, as_value(inp), axis, keepdims)))


def norm(inp: Tensor, ord: float | None = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The vector norm of order `ord`, by default 2, along `axis` or of all elements."""
    reducer = reductions.vector_norm(2.0 if ord is None else float(as_number(ord)))
    return wrap(reduce("norm", reducer, raised(as_float(inp)), axis, keepdims))


def normalize(inp: Tensor, ord: float | None = None, axis: Any = None, eps: float = 1e-12) -> Tensor:
    """`inp` divided by its norm along `axis`, or by `eps` where that is larger."""
    return wrap(ew.div(as_float(inp), ew.maximum(norm(inp, ord, axis, keepdims=True).value, eps)))


def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1, by the sign of `x`."""
    return wrap(unary(ew.sign, x))


def isnan(inp: Tensor) -> Tensor:
    """True where `inp` is NaN."""
    x = as_value(inp)
    return wrap(ew.not_equal(x, x))


def isinf(inp: Tensor) -> Tensor:
    """True where `inp` is infinite."""
    return wrap(arithmetic.is_infinite(as_value(inp)))


def matmul(
    inp1: Tensor,
    inp2: Tensor,
    transpose_a: bool = False,
    transpose_b: bool = False,
    compute_mode: str = "default",
) -> Tensor:
    """The matrix product over the last two axes. Halves accumulate in float32 in either `compute_mode`."""
    return wrap(operations.matmul(inp1, inp2, transpose_a, transpose_b, compute_mode))


@autocast(None)
def dot(inp1: Tensor, inp2: Tensor) -> Tensor:
    """The inner product of two vectors. A scalar counts as a vector of equal elements."""
    x, y = promote(inp1, inp2, accepts=dtypes.NUMBERS)
    if x.ndim > 1 or y.ndim > 1 or (x.size != y.size and 1 not in (x.size, y.size)):
        raise ShapeError(f"dot: needs two vectors of one length, not shapes {x.shape} and {y.shape}")
    return wrap(products.matmul(x, y)) if x.shape == y.shape != () else sum(wrap(ew.mul(x, y)))


def matinv(inp: Tensor) -> Tensor:
    """The inverse of each matrix in the last two axes."""
    return wrap(linalg.inverse(as_float(inp)))


def svd(inp: Tensor, full_matrices: bool = False, compute_uv: bool = True) -> Any:
    """`(u, s, vt)` for each matrix in the last two axes; or without `compute_uv`, the singular values `s`."""
    factors = tuple(map(wrap, linalg.Svd(bool(full_matrices and compute_uv))(as_float(inp))))
    return factors if compute_uv else factors[1]


def _order(op: str, x: Value, count: int | None, descending: bool) -> Value:
    if not x.shape:
        raise ShapeError(f"{op}: a scalar has no axis to sort")
    length = x.shape[-1]
    return TopK(length if count is None or count > length else count, bool(descending))(x)


def _picked(x: Value, order: Value) -> Value:
    return gather(x, *indexing.along_axis(order, x.ndim - 1))


def argsort(inp: Tensor, descending: bool = False) -> Tensor:
    """The order that sorts the last axis. Ties keep their order, or reverse it if `descending`."""
    return wrap(_order("argsort", as_value(inp), None, descending))


def sort(inp: Tensor, descending: bool = False) -> tuple[Tensor, Tensor]:
    """`inp` sorted along its last axis, and the order that `argsort` gives."""
    x = as_value(inp)
    order = _order("sort", x, None, descending)
    return wrap(_picked(x, order)), wrap(order)


def topk(
    inp: Tensor, k: int, descending: bool = True, kth_only: bool = False, no_sort: bool = False
) -> tuple[Tensor, Tensor]:
    """The first `k` results of `sort`, or only the `k`-th. A negative `k` takes them from the other end.

    They are sorted even with `no_sort`.
    """
    x, count = as_value(inp), as_int(k)
    order = _order("topk", x, abs(count), descending != (count < 0))
    values, positions = wrap(_picked(x, order)), wrap(order)
    return (values[..., -1], positions[..., -1]) if kth_only else (values, positions)
