"""The older home of `mx.nd.contrib`, also known as `mx.contrib.nd`."""

from ..ndarray.contrib import *  # noqa: F403
from ..operator_calls import missing_contrib_operator

__getattr__ = missing_contrib_operator
