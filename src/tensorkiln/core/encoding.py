"""How integers stand for real numbers."""

import math
from dataclasses import dataclass, replace

import numpy as np

from . import dtypes
from .dtypes import DType
from .errors import ArgumentError, DTypeError, ShapeError
from .values import Array, Shape

CARRIERS = frozenset({dtypes.int8, dtypes.uint8, dtypes.int32})


class QuantizationError(DTypeError):
    """Floats came where quantized values belong, or the other way round."""

    # The layer in which it happened, once a front end has said so.
    where: str | None = None

    def __str__(self) -> str:
        return f"{self.where}: {super().__str__()}" if self.where else super().__str__()


@dataclass(frozen=True, slots=True)
class Encoding:
    """The stored integer q stands for `(q - zero_point) * scale`.

    With an `axis`, `scale` and `zero_point` are tuples with an entry for each position along it.
    `bits` narrows the range of `dtype`; one bit holds 0 and 1.
    """

    dtype: DType
    scale: float | tuple[float, ...]
    zero_point: int | tuple[int, ...] = 0
    axis: int | None = None
    bits: int | None = None

    @staticmethod
    def of(
        dtype: DType,
        scale: Array | float,
        zero_point: Array | int = 0,
        axis: int = 0,
        bits: int | None = None,
    ) -> "Encoding":
        """A checked encoding, which is per channel along `axis` if there are several scales."""
        if dtype not in CARRIERS:
            raise DTypeError(f"quantized values are stored as {dtypes.describe(CARRIERS)}, not {dtype}")
        scales, zeros = np.asarray(scale, np.float32).ravel(), np.asarray(zero_point, np.int64).ravel()
        if not (scales.size and zeros.size) or len({scales.size, zeros.size} - {1}) > 1:
            raise ShapeError(f"{scales.size} scales do not pair up with {zeros.size} zero points")
        if not (fits := np.isfinite(scales) & (scales > 0)).all():
            raise ArgumentError(f"a scale must be positive and finite in float32, not {scales[~fits][0]}")
        dtype, bits = dtypes.canonical(dtype), None if bits == 8 * dtype.itemsize else bits
        scales, zeros = np.broadcast_arrays(scales, zeros)
        if scales.size == 1:
            made = Encoding(dtype, scales.item(), zeros.item(), None, bits)
        else:
            made = Encoding(dtype, tuple(scales.tolist()), tuple(zeros.tolist()), axis, bits)
        if zeros.min() < made.low or zeros.max() > made.high:
            raise ArgumentError(f"a zero point must lie in [{made.low}, {made.high}], not at {zero_point}")
        return made

    def __str__(self) -> str:
        name = f"q{self.dtype.name.rstrip('0123456789')}{self.bits or 8 * self.dtype.itemsize}"
        if self.axis is not None:
            return f"{name}(per channel along axis {self.axis})"
        return f"{name}(scale={self.scale:.6g}{f', zero_point={self.zero_point}' * bool(self.zero_point)})"

    __repr__ = __str__

    @property
    def low(self) -> int:
        bits = self.bits or 8 * self.dtype.itemsize
        return 0 if self.dtype.kind == "u" or bits == 1 else -(1 << bits - 1)

    @property
    def high(self) -> int:
        return self.low + (1 << (self.bits or 8 * self.dtype.itemsize)) - 1

    @property
    def is_symmetric(self) -> bool:
        return not np.any(self.zero_point)

    def check(self, op: str, shape: Shape) -> None:
        """Raise unless values of `shape` can have this encoding."""
        if self.axis is not None and (
            not 0 <= self.axis < len(shape) or shape[self.axis] != self.scales().size
        ):
            raise ShapeError(
                f"{op}: {self.scales().size} scales do not fit axis {self.axis} of shape {shape}"
            )

    def scales(self, ndim: int | None = None) -> Array:
        """As float32, shaped to broadcast against values with `ndim` axes."""
        return self._shaped(np.array(self.scale, np.float32), ndim)

    def zero_points(self, ndim: int | None = None) -> Array:
        """As int32, shaped like `scales`."""
        return self._shaped(np.array(self.zero_point, np.int32), ndim)

    def _shaped(self, numbers: Array, ndim: int | None) -> Array:
        if self.axis is None or ndim is None:
            return numbers
        return numbers.reshape(-1, *[1] * (ndim - self.axis - 1))

    def along(self, axis: int) -> "Encoding":
        """The same, for values whose channel axis has moved."""
        return self if self.axis is None else replace(self, axis=axis)

    def is_close(self, other: "Encoding") -> bool:
        """Whether the two differ by no more than the rounding of a scale."""
        if self.axis is not None or other.axis is not None:
            return self == other
        alike = replace(other, scale=self.scale) == self
        return alike and math.isclose(self.scales().item(), other.scales().item(), rel_tol=1e-6)
