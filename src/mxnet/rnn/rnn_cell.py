"""The cells, at the path where MXNet has them."""

# ruff: noqa: F403
from ._cells import *
from ._combinations import *
