"""The built-in operators, under the path that programs import them from."""

from .._imperative_rt.ops import *  # noqa: F403
