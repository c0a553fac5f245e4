"""Where MXNet defines the functions that make, load and save arrays of any storage."""

from .creation import array, empty, zeros
from .files import load, load_frombuffer, save

__all__ = ["array", "empty", "load", "load_frombuffer", "save", "zeros"]
