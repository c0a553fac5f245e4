"""The older home of `mx.sym.contrib`, also known as `mx.contrib.sym`."""

from ..operator_calls import missing_contrib_operator
from ..symbol.contrib import *  # noqa: F403

__getattr__ = missing_contrib_operator
