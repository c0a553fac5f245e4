"""Private parts of MegEngine that programs reach into."""

from ._imperative_rt.core2 import get_option, set_option
from .submodules import on_first_use

__all__ = ["get_option", "set_option"]

__getattr__ = on_first_use(__name__)
