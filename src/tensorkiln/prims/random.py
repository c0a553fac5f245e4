"""Counter-based random bits: a pure function of a key and a position."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.values import Array
from .pointwise import Elementwise

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def threefry_words(key0: Any, key1: Any, x0: Any, x1: Any, word: Callable[[int], Any]) -> tuple[Any, Any]:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011), on any kind of unsigned 32-bit words."""
    keys = (key0, key1, key0 ^ key1 ^ word(_PARITY))
    x0, x1 = x0 + keys[0], x1 + keys[1]
    for turn in range(20):
        rotation = _ROTATIONS[turn % 8]
        x0 = x0 + x1
        x1 = ((x1 << word(rotation)) | (x1 >> word(32 - rotation))) ^ x0
        if turn % 4 == 3:
            injection = turn // 4 + 1
            x0, x1 = x0 + keys[injection % 3], x1 + keys[(injection + 1) % 3] + word(injection)
    return x0, x1


def _threefry(key0: Array, key1: Array, counter: Array) -> Array:
    return np.asarray(threefry_words(key0, key1, counter, np.uint32(0), np.uint32)[0])


threefry = Elementwise("threefry", _threefry, (), frozenset({dtypes.uint32}))
