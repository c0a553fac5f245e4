"""Random values from a counter-based generator."""

import itertools
import math
import os
from dataclasses import dataclass

import numpy as np

from ..core import dtypes, host_state
from ..core.devices import Device
from ..core.errors import ShapeError
from ..core.interpreter import stack
from ..core.primitive import Composite
from ..core.values import Shape, Value
from ..prims.elementwise import add, bitwise_or, mul, shift_left, shift_right
from ..prims.gather import Iota
from ..prims.pointwise import cast
from ..prims.random import threefry
from ..prims.reduce import ArgSort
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


class StreamOn(Stream):
    """The draws of `source`, computed on `device`: a draw is made where its key is."""

    def __init__(self, source: Stream, device: Device) -> None:
        self._source, self._device = source, device

    def next_bits(self) -> int:
        return self._source.next_bits()

    def next_key(self) -> Key:
        key0, key1 = self._source.next_key()
        # A key that a trace stands in for goes wherever its graph runs.
        return self._device.put(key0) if type(key0) is np.ndarray else key0, key1


def random_order(stream: Stream, count: int) -> Value:
    """The numbers below `count` as int32, sorted by 64 random bits each."""
    upper, lower = (cast(RandomBits((count,))(*stream.next_key()), dtypes.uint64) for _ in range(2))
    return ArgSort(0)(bitwise_or(shift_left(upper, 32), lower))


@dataclass(frozen=True)
class RandomBits(Composite[Value]):
    """`(*key)` to uniform uint32 values."""

    shape: Shape

    def decompose(self, key0: Value, key1: Value) -> Value:
        shape, count = self.shape, math.prod(self.shape)
        if count > _WORD or min(shape, default=0) < 0:
            raise ShapeError(f"a random value cannot have shape {shape}; the limit is {_WORD} elements")
        return threefry(key0, key1, reshape(Iota(count, dtypes.uint32)(), shape))


@dataclass(frozen=True)
class Uniform(Composite[Value]):
    """`(*key)` to float32 values strictly between 0 and 1, in steps of 2**-23."""

    shape: Shape

    def decompose(self, key0: Value, key1: Value) -> Value:
        steps = cast(shift_right(RandomBits(self.shape).decompose(key0, key1), 9), dtypes.int32)
        return mul(add(cast(steps, dtypes.float32), 0.5), 2.0**-23)
