"""Detection operators, control flow and other less common operators."""

from .control_flow import *  # noqa: F403
from .gen_contrib import *  # noqa: F403
