"""The older path of `autodiff.Function`."""

from ...autodiff.function import Function

__all__ = ["Function"]
