"""Draws that NumPy lacks."""

from typing import Any

import numpy as np

from ..context import Context
from ..numpy import random
from ..random import seed as _seed


def seed(seed: int, ctx: Context | str = "all") -> None:
    _seed(seed, ctx)


def bernoulli(
    prob: Any = None,
    logit: Any = None,
    size: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: Any = None,
) -> Any:
    """Ones with probability `prob`, or `sigmoid(logit)`, and otherwise zeros."""
    if (prob is None) == (logit is None):
        raise ValueError("bernoulli needs either prob or logit")
    if prob is None:
        return random._deliver(random.logistic(logit, 1.0, size, ctx) > 0, dtype, out)
    return random._deliver(random._standard("uniform", size, ctx, prob) < prob, dtype, out)


def _batched(batch_shape: Any, *parameters: Any) -> tuple[int, ...]:
    batch = () if batch_shape is None else tuple(np.atleast_1d(batch_shape).tolist())
    return batch + np.broadcast_shapes(*[getattr(x, "shape", ()) for x in parameters])


def uniform_n(
    low: Any = 0.0, high: Any = 1.0, batch_shape: Any = None, dtype: Any = None, ctx: Context | None = None
) -> Any:
    """`batch_shape` draws, each in the shape of the parameters."""
    return random.uniform(low, high, _batched(batch_shape, low, high), dtype, ctx)


def normal_n(
    loc: Any = 0.0, scale: Any = 1.0, batch_shape: Any = None, dtype: Any = None, ctx: Context | None = None
) -> Any:
    """`batch_shape` draws, each in the shape of the parameters."""
    return random.normal(loc, scale, _batched(batch_shape, loc, scale), dtype, ctx)
