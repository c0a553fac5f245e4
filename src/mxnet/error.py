"""The error class, at its second address."""

from .base import MXNetError

__all__ = ["MXNetError"]
