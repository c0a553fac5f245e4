"""The few names of MegEngine 0.x's graph layer that old programs use on tensors."""

from . import opr

__all__ = ["opr"]
