"""Checks for use in tests."""

from tensorkiln.prims.effects import AssertEqual

from ..core._imperative_rt.errors import AsyncError
from ..core.tensor.promotion import as_value
from ..tensor import Tensor, wrap
from .metric import topk_accuracy

__all__ = ["topk_accuracy"]


def _assert_equal(expect: Tensor, actual: Tensor, *, maxerr: float = 1e-4, verbose: bool = False) -> Tensor:
    """Return `expect`, or raise if `actual` differs by more than `maxerr`.

    Differences count relative to the smaller magnitude, where that exceeds 1. `verbose` prints the largest.
    """
    return wrap(AssertEqual(float(maxerr), bool(verbose), AsyncError)(as_value(expect), as_value(actual)))


def _simulate_error() -> None:
    """Raise the error of a failed computation, to test its handling."""
    raise AsyncError("_simulate_error: this failure was asked for")
