"""Random values from a counter-based generator."""

import itertools
import math
import os
from dataclasses import dataclass

import numpy as np

from ..core import dtypes, host_state
from ..core.errors import ShapeError
from ..core.interpreter import stack
from ..core.primitive import Composite
from ..core.values import Shape, Value
from ..prims.elementwise import add, mul, shift_right
from ..prims.gather import Iota
from ..prims.pointwise import cast
from ..prims.random import threefry
from ..prims.shape import reshape

# Two 0-d uint32 values. Every draw has a key of its own, and is a pure function of it.
Key = tuple[Value, Value]

_WORD = (1 << 32) - 1


def _mix(state: int) -> int:
    """The SplitMix64 finaliser: a bijection of 64-bit integers that scatters neighbours."""
    mask = (1 << 64) - 1
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9 & mask
    state = (state ^ (state >> 27)) * 0x94D049BB133111EB & mask
    return state ^ (state >> 31)


class Stream:
    """The state of a generator: a seed, and a count of the draws made."""

    def __init__(self, seed: int | None = None) -> None:
        self.seed(seed)

    def seed(self, seed: int | None) -> None:
        host_state.needs_python()
        entropy = int.from_bytes(os.urandom(8)) if seed is None else seed
        self._origin, self._draws = _mix(entropy % (1 << 64)), itertools.count(1)

    def next_bits(self) -> int:
        """64 fresh bits."""
        host_state.needs_python()
        for interpreter in stack.get():
            interpreter.check_host_draw()
        return self._advance()

    def tell(self) -> int:
        """The position of the next draw, for `seek`."""
        self.seek(position := next(self._draws))
        return position

    def seek(self, position: int) -> None:
        self._draws = itertools.count(position)

    def _advance(self) -> int:
        return _mix((self._origin + next(self._draws) * 0x9E3779B97F4A7C15) % (1 << 64))

    def next_key(self) -> Key:
        key0, key1 = host_state.fetch(self._draw_key)
        for interpreter in stack.get():
            key0, key1 = interpreter.adapt_key((key0, key1))
        return key0, key1

    def _draw_key(self) -> Key:
        bits = self._advance()
        return np.array(bits >> 32, dtypes.uint32), np.array(bits & _WORD, dtypes.uint32)


def random_bits(key0: Value, key1: Value, shape: Shape) -> Value:
    """Uniform uint32 values."""
    count = math.prod(shape)
    if count > _WORD or min(shape, default=0) < 0:
        raise ShapeError(f"a random value cannot have shape {shape}; the limit is {_WORD} elements")
    return threefry(key0, key1, reshape(Iota(count, dtypes.uint32)(), shape))


@dataclass(frozen=True)
class Uniform(Composite[Value]):
    """`(*key)` to float32 values strictly between 0 and 1, in steps of 2**-23."""

    shape: Shape

    def decompose(self, key0: Value, key1: Value) -> Value:
        steps = cast(shift_right(random_bits(key0, key1, self.shape), 9), dtypes.int32)
        return mul(add(cast(steps, dtypes.float32), 0.5), 2.0**-23)
