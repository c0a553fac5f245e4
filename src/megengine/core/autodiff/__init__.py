"""The older path of `autodiff.Function`."""

from . import grad

__all__ = ["grad"]
