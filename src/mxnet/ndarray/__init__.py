"""Arrays and their operators, also known as `mx.nd`."""

# ruff: noqa: F401, F403
from . import _internal, contrib, image, linalg, op, random, sparse
from .creation import *
from .files import *
from .functions import *
from .indexing import (
    get_indexing_dispatch_code,
    get_oshape_of_gather_nd_op,
    indexing_key_expand_implicit_axes,
)
from .ndarray import NDArray as NDArray
from .op import *
