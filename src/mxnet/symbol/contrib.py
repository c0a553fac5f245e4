"""Detection operators, control flow and other less common operators."""

from ..operator_calls import missing_contrib_operator
from .control_flow import *  # noqa: F403
from .gen_contrib import *  # noqa: F403

__getattr__ = missing_contrib_operator
