"""The functions, augmenters and iterator for classification, at the path where MXNet has them."""

# ruff: noqa: F403
from ._augmenters import *
from ._functions import *
from ._functions import _get_interp_method as _get_interp_method
from ._iterator import ImageIter as ImageIter
