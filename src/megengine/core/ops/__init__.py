"""The built-in operators, and what each computes."""

from . import builtin

__all__ = ["builtin"]
