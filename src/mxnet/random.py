"""Seeding, and the draws of `mx.nd.random`."""

import numpy as np

from .context import Context
from .ndarray.dispatch import stream
from .ndarray.random import *  # noqa: F403


def seed(seed_state: int, ctx: Context | str = "all") -> None:
    """Make later draws repeatable. All contexts share one generator, and NumPy's is left alone."""
    if not isinstance(seed_state, int | np.integer):
        raise ValueError(f"seed_state must be an integer, not {seed_state!r}")
    stream.seed(int(seed_state))
