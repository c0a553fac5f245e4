"""How a row of a table is stored. The layouts are FBGEMM's, and docs/formats.md describes them."""

from typing import NamedTuple

import numpy as np

from ...core.errors import ArgumentError
from ...core.values import Array

BITS = {"float32": 32, "float16": 16, "fp8": 8, "int8": 8, "int4": 4, "int2": 2}
_LARGEST_FP8 = 240
_LARGEST_HALF = 65504
# An FP8 number moved into the bits of a half, whose exponent bias is 8 more, is too small by this factor.
FP8_SCALE = 256


class RowFormat(NamedTuple):
    """`width` numbers of a `precision` in `BITS`. Integers come with a scale and a bias."""

    precision: str
    width: int
    # False for the scale and bias after the numbers, where 8-bit rows have them as float32.
    scale_first: bool = False

    @property
    def bits(self) -> int:
        return BITS[self.precision]

    @property
    def is_scaled(self) -> bool:
        return self.precision.startswith("int")

    @property
    def scale_dtype(self) -> str:
        return "float32" if self.precision == "int8" and not self.scale_first else "float16"

    @property
    def size(self) -> int:
        """The bytes of a row."""
        return self.width * self.bits // 8 + self.is_scaled * (8 if self.scale_dtype == "float32" else 4)

    @property
    def numbers_at(self) -> int:
        return 4 if self.is_scaled and self.scale_first else 0

    @property
    def scale_at(self) -> int:
        return 0 if self.scale_first else self.width * self.bits // 8

    def check(self, what: str) -> None:
        if self.precision not in BITS:
            raise ArgumentError(f"{what}: precision {self.precision!r} is not one of {', '.join(BITS)}")
        if self.width < 1 or self.width * self.bits % 8:
            raise ArgumentError(
                f"{what}: the width of {self.precision} rows must be a positive multiple of "
                f"{max(8 // self.bits, 1)}, not {self.width}"
            )

    def decode(self, raw: Array) -> Array:
        """Rows of bytes as rows of float32."""
        if self.precision == "fp8":
            wide = raw.astype(np.uint16)
            halves: Array = ((wide & 0x80) << 8 | (wide & 0x7F) << 7).view(np.float16)
            return halves.astype(np.float32) * FP8_SCALE
        if not self.is_scaled:
            return np.ascontiguousarray(raw).view(self.precision).astype(np.float32)
        count = self.width * self.bits // 8
        pairs = raw[:, self.scale_at : self.scale_at + self.size - count].copy().view(self.scale_dtype)
        packed = raw[:, self.numbers_at : self.numbers_at + count, None]
        codes = packed >> np.arange(0, 8, self.bits, dtype=np.uint8) & (1 << self.bits) - 1
        scale, bias = pairs.astype(np.float64).T[:, :, None]
        rows: Array = codes.reshape(len(raw), self.width) * scale + bias
        return rows.astype(np.float32)

    def encode(self, rows: Array) -> Array:
        """Rows of float32 as rows of bytes."""
        if self.precision in ("float32", "float16"):
            return np.ascontiguousarray(rows, self.precision).view(np.uint8)
        limit = _LARGEST_HALF if self.is_scaled and self.scale_dtype == "float16" else np.finfo("f").max / 2
        if not abs(rows).max(initial=0) <= limit:
            raise ArgumentError(f"{self.precision} rows hold only finite numbers of size up to {limit:g}")
        if self.precision == "fp8":
            return _to_fp8(rows)
        codes, pairs = self._rounded(rows)
        per_byte = 8 // self.bits
        packed = codes[:, ::per_byte].copy()
        for field in range(1, per_byte):
            packed |= codes[:, field::per_byte] << field * self.bits
        parts = [packed, pairs.astype(self.scale_dtype).view(np.uint8)]
        return np.concatenate(parts[::-1] if self.scale_first else parts, 1)

    def _rounded(self, rows: Array) -> tuple[Array, Array]:
        """Codes that span each row's range, and its scale and bias. Every rounding here shows in bytes."""
        top, high, low = (1 << self.bits) - 1, rows.max(1, keepdims=True), rows.min(1, keepdims=True)
        if self.precision == "int8":
            scale, inverse = (high - low) / top, top / (high - low + np.float32(1e-8))
        else:
            low = low.astype(np.float16).astype(np.float32)
            scale = ((high - low) / top).astype(np.float16).astype(np.float32)
            scale[scale == 0] = 1
            inverse = 1 / scale
        codes = np.rint((rows - low) * inverse).clip(0, top).astype(np.uint8)
        return codes, np.concatenate([scale, low], 1)


def _to_fp8(rows: Array) -> Array:
    """A sign, four bits of exponent with bias 7, and three of mantissa, rounded to the nearest even."""
    size = np.minimum(abs(rows), _LARGEST_FP8)
    exponent = np.frexp(np.maximum(size, 2.0**-6))[1] - 1
    codes = np.rint(np.ldexp(size, 3 - exponent)) + 8 * (exponent + 6)
    packed: Array = codes.astype(np.uint8) | np.signbit(rows).astype(np.uint8) << 7
    return packed
