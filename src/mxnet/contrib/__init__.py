"""Features that MXNet keeps outside its core."""

from . import amp

__all__ = ["amp"]
