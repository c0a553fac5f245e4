"""The path by which MegEngine's files name a device."""

from ...device import CompNode

__all__ = ["CompNode"]
