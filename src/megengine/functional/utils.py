"""Checks for use in tests."""

from tensorkiln.core.errors import ShapeError

from ..core._imperative_rt.errors import AsyncError
from ..tensor import Tensor
from .elemwise import abs, maximum, minimum
from .metric import topk_accuracy
from .tensor import where

__all__ = ["topk_accuracy"]


def _assert_equal(expect: Tensor, actual: Tensor, *, maxerr: float = 1e-4, verbose: bool = False) -> Tensor:
    """Return `expect`, or raise if `actual` differs by more than `maxerr`.

    Differences count relative to the smaller magnitude, where that exceeds 1. `verbose` prints the largest.
    """
    left, right = Tensor(expect, "float32"), Tensor(actual, "float32")
    if left.shape != right.shape and not left.size == right.size == 1:
        raise ShapeError(f"_assert_equal: shapes {left.shape} and {right.shape} differ")
    errors = where(left == right, 0.0, abs(left - right) / maximum(minimum(abs(left), abs(right)), 1))
    error = errors.max().item() if errors.size else 0.0
    if verbose:
        print(f"_assert_equal: the largest error is {error:g}")
    if not error <= maxerr:
        raise AsyncError(f"_assert_equal: the largest error is {error:g}, and at most {maxerr:g} is allowed")
    return Tensor(expect)


def _simulate_error() -> None:
    """Raise the error of a failed computation, to test its handling."""
    raise AsyncError("_simulate_error: this failure was asked for")
