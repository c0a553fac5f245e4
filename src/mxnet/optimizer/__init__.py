"""Optimizers."""

from . import contrib, optimizer
from .optimizer import *  # noqa: F403
from .optimizer import __all__ as _optimizers

__all__ = ["contrib", "optimizer", *_optimizers]
