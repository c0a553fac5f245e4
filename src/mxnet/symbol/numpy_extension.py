"""`mx.npx` for symbols, which a hybridized block sees as `F.npx`."""

from ..numpy_extension import random as _random
from . import gen_npx_image as image  # noqa: F401
from .gen_npx import *  # noqa: F403
from .numpy import ForSymbols

random = ForSymbols(_random)
