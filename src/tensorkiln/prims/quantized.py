"""Conversions between floats and quantized integers, and the integer convolution."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from ..core import dtypes
from ..core.dtypes import DType, float32, int32
from ..core.encoding import Encoding
from ..core.errors import DTypeError
from ..core.primitive import Composite
from ..core.shapes import broadcast_shapes
from ..core.values import Array, Spec, Value
from .conv import Conv
from .elementwise import add, div, mul, round_half_away, round_half_even, sub
from .pointwise import Elementwise, cast
from .window import Window

BYTES = frozenset({dtypes.int8, dtypes.uint8})
# Where halves go: away from zero, as in MegEngine, or to the even number, as in ONNX.
Ties: TypeAlias = Literal["away", "even"]


@dataclass(frozen=True)
class RoundToByte(Elementwise):
    """(x, low, high, zero point): hold x in [low, high], round it, add the int32 zero point, and saturate.

    NaN counts as `low`. The bounds must be below 2**30 in size.
    """

    dtype: DType = dtypes.int8

    def infer(self, *args: Spec) -> Spec:
        if [arg.dtype for arg in args] != [float32, float32, float32, int32]:
            raise DTypeError(f"{self.name}: needs three float32 operands and an int32 one, not {args}")
        return Spec(broadcast_shapes(self.name, *[arg.shape for arg in args]), self.dtype)

    def reference(self, *args: Array) -> Array:
        x, low, high, zero = args
        whole = self.function(np.minimum(np.fmax(x, low), high)).astype(int32) + zero
        return np.asarray(np.clip(whole, dtypes.lowest(self.dtype), dtypes.highest(self.dtype)), self.dtype)


def _add_half(x: Array) -> Array:
    # The sum is rounded to float32 first, as in MegEngine, so the last float below 0.5 goes up.
    return np.asarray(np.trunc(x + np.copysign(np.float32(0.5), x)))


ROUNDINGS = {
    (ties, dtype): RoundToByte(f"round_{ties}_to_{dtype.name}", function, (), frozenset({float32}), dtype)
    for ties, function in (("away", _add_half), ("even", np.rint))
    for dtype in (dtypes.int8, dtypes.uint8)
}


def to_steps(
    steps: Value, encoding: Encoding, ties: Ties, floor: float = -np.inf, ceiling: float = np.inf
) -> Value:
    """Store floats that count steps of the scale. `floor` and `ceiling`, in steps too, narrow the range."""
    if encoding.dtype not in BYTES:
        zero = encoding.zero_points(steps.ndim)
        whole = (round_half_away if ties == "away" else round_half_even)(steps)
        return cast(whole if encoding.is_symmetric else add(whole, zero.astype(float32)), encoding.dtype)
    if encoding.bits and ties == "away":  # MegEngine's narrow types do not round the last float below 0.5 up.
        steps = round_half_away(steps)
    return ROUNDINGS[ties, encoding.dtype](steps, *step_bounds(encoding, steps.ndim, floor, ceiling))


def step_bounds(encoding: Encoding, ndim: int, floor: float, ceiling: float) -> tuple[Array, ...]:
    """The last three operands of `RoundToByte`."""
    zero = encoding.zero_points(ndim)
    ends = [np.clip(bound, encoding.low - zero, encoding.high - zero) for bound in (floor, ceiling)]
    return *[np.asarray(end, float32) for end in ends], zero


def from_steps(stored: Value, encoding: Encoding) -> Value:
    """How many steps of the scale the stored integers are from zero, as floats."""
    steps = cast(stored, float32)
    return steps if encoding.is_symmetric else sub(steps, encoding.zero_points(stored.ndim).astype(float32))


def _check(op: str, x: Spec, dtype: DType, encoding: Encoding) -> None:
    if x.dtype != dtype:
        raise DTypeError(f"{op}: the input must be {dtype}, not {x}")
    encoding.check(op, x.shape)


@dataclass(frozen=True)
class Quantize(Composite[Value]):
    """float32 to the nearest integers of `encoding`, saturating."""

    encoding: Encoding
    ties: Ties = "away"

    def infer(self, x: Spec) -> Spec:
        _check(self.name, x, float32, self.encoding)
        return Spec(x.shape, self.encoding.dtype)

    def decompose(self, x: Value) -> Value:
        scale = self.encoding.scales(x.ndim)
        # Each convention has its own way to divide, which decides the results next to a tie.
        steps = (
            mul(x, np.asarray(1 / scale)) if self.ties == "away" and not self.encoding.bits else div(x, scale)
        )
        return to_steps(steps, self.encoding, self.ties)


@dataclass(frozen=True)
class Dequantize(Composite[Value]):
    """Integers of `encoding` to the float32 numbers that they stand for."""

    encoding: Encoding

    def infer(self, x: Spec) -> Spec:
        _check(self.name, x, self.encoding.dtype, self.encoding)
        return Spec(x.shape, float32)

    def decompose(self, x: Value) -> Value:
        return mul(from_steps(x, self.encoding), self.encoding.scales(x.ndim))


@dataclass(frozen=True)
class Requantize(Composite[Value]):
    """From one encoding to another, with ties away from zero."""

    source: Encoding
    target: Encoding

    def infer(self, x: Spec) -> Spec:
        _check(self.name, x, self.source.dtype, self.source)
        self.target.check(self.name, x.shape)
        return Spec(x.shape, self.target.dtype)

    def decompose(self, x: Value) -> Value:
        if self.source == self.target:
            return x
        ratio = np.asarray(self.source.scales(x.ndim) / self.target.scales(x.ndim))
        return to_steps(mul(from_steps(x, self.source), ratio), self.target, "away")


@dataclass(frozen=True)
class IntegerConv(Composite[Value]):
    """`Conv` of 8-bit images less `zero_point` with int8 filters, in int32. Padding adds nothing.

    With a window of rank 0 it is the matrix product `x @ w.T`. `is_nonnegative` promises that each
    stored element of the images is from 0 to 127.
    """

    window: Window
    groups: int
    zero_point: int = 0
    is_nonnegative: bool = False

    def infer(self, x: Spec, w: Spec) -> Spec:
        if x.dtype not in BYTES or w.dtype != dtypes.int8:
            raise DTypeError(f"{self.name}: needs an 8-bit input and an int8 weight, not {x} and {w}")
        if not dtypes.lowest(x.dtype) <= self.zero_point <= dtypes.highest(x.dtype):
            raise DTypeError(f"{self.name}: the zero point {self.zero_point} does not fit {x.dtype}")
        return Conv(self.window, self.groups).infer(Spec(x.shape, int32), Spec(w.shape, int32))

    def decompose(self, x: Value, w: Value) -> Value:
        # float64 holds these sums exactly, and NumPy is far quicker at it than at integers.
        wide = sub(cast(x, dtypes.float64), self.zero_point)
        sums = Conv(self.window, self.groups)(wide, cast(w, dtypes.float64))
        return cast(cast(sums, dtypes.int64), int32)


def largest_pair_sums(filters: Array) -> Array:
    """For each filter, the most that a pair of its weights, each times 0 or 1, can add up to in size.

    Pairs are neighbours in the order (*taps, channel). If this times the largest input fits 16 bits, x86
    processors without VNNI can use their quickest instruction, which would otherwise saturate.
    """
    flat = np.moveaxis(filters, 1, -1).reshape(len(filters), -1)
    largest = np.zeros(len(flat), np.result_type(flat, np.int16))
    for part in np.maximum(flat, 0), np.minimum(flat, 0):
        sums = part[:, ::2].astype(largest.dtype)
        sums[:, : flat.shape[1] // 2] += part[:, 1::2]
        largest = np.maximum(largest, np.abs(sums).max(1))
    return largest
