"""Random generators, and the global one that modules, dropout and samplers draw from."""

import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorkiln.core.dtypes import float32
from tensorkiln.core.errors import ArgumentError, DTypeError, ShapeError
from tensorkiln.core.shapes import broadcast_shapes
from tensorkiln.core.values import Shape, Value, concrete
from tensorkiln.ops import distributions
from tensorkiln.ops.random import Stream, StreamOn, random_order
from tensorkiln.prims.elementwise import add, mul, sub
from tensorkiln.prims.gather import gather
from tensorkiln.prims.pointwise import cast
from tensorkiln.prims.shape import stop_gradient
from tensorkiln.runtime import devices

from ..core.tensor.arguments import as_ints
from ..core.tensor.promotion import as_dtype, as_value
from ..device import as_device
from ..tensor import Tensor, on_device


def _checked_seed(seed: Any) -> int | None:
    if seed is not None and not isinstance(seed, numbers.Integral):
        raise DTypeError(f"a seed must be an integer, not {seed!r}")
    if seed is not None and int(seed) < 0:
        raise ArgumentError(f"a seed cannot be negative, as {seed} is")
    return None if seed is None else int(seed)


def _parameter(op: str, name: str, given: Any, zero: bool = False) -> Value:
    value = stop_gradient(as_value(given, float32))
    array = concrete(value)
    valid = np.isfinite(array) & (array >= 0 if zero else array > 0)
    if not valid.all():
        least = "non-negative" if zero else "positive"
        raise ArgumentError(f"{op}: {name} must be finite and {least}, not {array[~valid].flat[0]}")
    return value


def _shape(op: str, size: Any, *parameters: Value) -> Shape:
    """`size` followed by the shape of the parameters. With neither, one value is drawn."""
    shape = (() if size is None else as_ints(size)) + broadcast_shapes(op, (), *[p.shape for p in parameters])
    return (1,) if size is None and not shape else shape


class RNG:
    """A generator of float32 tensors with its own state. Without a seed, it takes one from the global one.

    Given tensors as parameters, `gamma`, `beta` and `poisson` draw shape `size` followed by theirs.
    """

    def __init__(self, seed: int | None = None, device: Any = None) -> None:
        self._device = None if device is None else as_device(device)
        self._stream = Stream(_stream.next_bits() if seed is None else _checked_seed(seed))

    def _tensor(self, value: Value) -> Tensor:
        out = Tensor.wrap(on_device(value, self._device))
        out._device = self._device
        return out

    def _beside(self, *parameters: Value) -> Stream:
        """The stream for a draw: on the device of its parameters, or else on this generator's."""
        if not devices.gpu_count():
            return self._stream
        placed = [devices.gpu_of(x) for x in parameters if devices.device_of(x) is not None]
        number = placed[0] if placed else as_device(self._device)._gpu()
        return self._stream if number is None else StreamOn(self._stream, devices.gpu(number))

    def uniform(self, low: Any = 0, high: Any = 1, size: Any = None) -> Tensor:
        """Values spread evenly between `low` and `high`."""
        start, stop = as_value(low, float32), as_value(high, float32)
        if not (concrete(start) <= concrete(stop)).all():
            raise ArgumentError(f"uniform: low ({low}) must not be above high ({high})")
        draws = distributions.uniform(self._beside(start, stop), _shape("uniform", size))
        return self._tensor(add(mul(draws, sub(stop, start)), start))

    def normal(self, mean: Any = 0, std: Any = 1, size: Any = None) -> Tensor:
        """Values from a normal distribution."""
        spread, centre = _parameter("normal", "std", std, zero=True), as_value(mean, float32)
        draws = distributions.normal(self._beside(centre, spread), _shape("normal", size))
        return self._tensor(add(mul(draws, spread), centre))

    def gamma(self, shape: Any, scale: Any = 1, size: Any = None) -> Tensor:
        """Values from a gamma distribution, whose mean is `shape * scale`."""
        alpha, factor = _parameter("gamma", "shape", shape), _parameter("gamma", "scale", scale)
        draws = distributions.gamma(self._beside(alpha, factor), alpha, _shape("gamma", size, alpha, factor))
        return self._tensor(mul(draws, factor))

    def beta(self, alpha: Any, beta: Any, size: Any = None) -> Tensor:
        """Values from a beta distribution, whose mean is `alpha / (alpha + beta)`."""
        a, b = _parameter("beta", "alpha", alpha), _parameter("beta", "beta", beta)
        return self._tensor(distributions.beta(self._beside(a, b), a, b, _shape("beta", size, a, b)))

    def poisson(self, lam: Any, size: Any = None) -> Tensor:
        """Counts from a Poisson distribution of mean `lam`."""
        rate = _parameter("poisson", "lam", lam, zero=True)
        return self._tensor(distributions.poisson(self._beside(rate), rate, _shape("poisson", size, rate)))

    def permutation(self, n: int | Tensor, *, dtype: Any = "int32") -> Tensor:
        """The numbers below `n`, or the rows of a tensor, in a random order."""
        if isinstance(n, Tensor):
            if not n.shape:
                raise ShapeError("permutation: a scalar tensor has no rows to reorder")
            return self._tensor(gather(n.value, self._order(n.shape[0], n.value)))
        if not isinstance(n, int | np.integer) or n < 0:
            raise ArgumentError(f"permutation: n must be a tensor or a non-negative integer, not {n!r}")
        return self._tensor(cast(self._order(int(n)), as_dtype(dtype)))

    def _order(self, count: int, *rows: Value) -> Value:
        if (stream := self._beside(*rows)) is not self._stream:
            return random_order(stream, count)
        return as_value(np.random.default_rng(stream.next_bits()).permutation(count))

    def shuffle(self, inp: Tensor) -> None:
        """Put the rows of `inp` in a random order, in place."""
        if not isinstance(inp, Tensor):
            raise DTypeError(f"shuffle: expected a tensor, not {type(inp).__name__}")
        inp._reset(self.permutation(inp))


_global = RNG(0)
_stream: Stream = _global._stream
_stream.seed(None)

uniform = _global.uniform
normal = _global.normal
gamma = _global.gamma
beta = _global.beta
poisson = _global.poisson
permutation = _global.permutation
shuffle = _global.shuffle


def seed(seed: int | None) -> None:
    """Restart the global generator. Those of NumPy and of Python are left alone."""
    _stream.seed(_checked_seed(seed))


def _random_seed_generator() -> Iterator[int]:
    """Seeds from the global generator, in the range that `numpy.random.seed` takes."""
    while True:
        yield _stream.next_bits() >> 32
