"""Reductions, sorting and linear algebra."""

from typing import Any

from tensorkiln.core import dtypes
from tensorkiln.core.errors import ShapeError
from tensorkiln.ops import arithmetic, products, reductions
from tensorkiln.prims import elementwise as ew
from tensorkiln.prims.broadcast import Sum
from tensorkiln.prims.reduce import Max, Mean, Min, Prod

from ..core.tensor import operations
from ..core.tensor.arguments import as_number
from ..core.tensor.operations import as_float, reduce, unary
from ..core.tensor.promotion import as_value, promote
from ..tensor import Tensor, wrap

__all__ = [
    "argmax",
    "argmin",
    "dot",
    "isinf",
    "isnan",
    "matmul",
    "max",
    "mean",
    "min",
    "norm",
    "normalize",
    "prod",
    "sign",
    "std",
    "sum",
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
    return wrap(reduce("norm", reducer, as_float(inp), axis, keepdims))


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


def dot(inp1: Tensor, inp2: Tensor) -> Tensor:
    """The inner product of two vectors. A scalar counts as a vector of equal elements."""
    x, y = promote(inp1, inp2, accepts=dtypes.NUMBERS)
    if x.ndim > 1 or y.ndim > 1 or (x.size != y.size and 1 not in (x.size, y.size)):
        raise ShapeError(f"dot: needs two vectors of one length, not shapes {x.shape} and {y.shape}")
    return wrap(products.matmul(x, y)) if x.shape == y.shape != () else sum(wrap(ew.mul(x, y)))
