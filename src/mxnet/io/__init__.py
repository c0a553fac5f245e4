"""Iterators over batches, for modules."""

# ruff: noqa: F403
from . import io as io
from .files import *
from .io import *
from .records import *
