"""Dtypes, indexing and the methods of tensors."""

from ..submodules import on_first_use

__getattr__ = on_first_use(__name__)
