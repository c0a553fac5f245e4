"""Symbols and their operators, also known as `mx.sym`."""

# ruff: noqa: F401, F403
from . import _internal, contrib, image, linalg, op, random, sparse
from . import numpy as np
from . import numpy_extension as npx
from .functions import *
from .op import *
from .symbol import Symbol as Symbol
