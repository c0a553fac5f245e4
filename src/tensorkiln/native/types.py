"""The types of the kernel language."""

import struct
from dataclasses import dataclass, replace
from typing import Literal, Self


@dataclass(frozen=True, slots=True)
class Type:
    """A scalar, or with more than one lane a vector. Masks are unsigned and one bit wide."""

    kind: Literal["float", "int", "uint"]
    bits: int
    lanes: int = 1

    def __str__(self) -> str:
        element = {16: "half", 32: "float", 64: "double"}[self.bits] if self.is_float else f"i{self.bits}"
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def suffix(self) -> str:
        """How the names of overloaded intrinsics spell this type."""
        return f"{f'v{self.lanes}' if self.lanes > 1 else ''}{'f' if self.is_float else 'i'}{self.bits}"

    def times(self, lanes: int) -> Self:
        """The same element in `lanes` lanes."""
        return replace(self, lanes=lanes)

    def literal(self, number: float) -> str:
        if self.is_float:
            # LLVM writes every float as a double, which must be exact in the narrower type.
            exact = struct.unpack("f", struct.pack("f", number))[0] if self.bits == 32 else number
            text = "0x" + struct.pack(">d", exact).hex()
        elif self.bits == 1:
            text = "true" if number else "false"
        else:
            half = 1 << self.bits - 1
            text = str((int(number) + half) % (2 * half) - half)
        return text if self.lanes == 1 else f"splat ({self.times(1)} {text})"


MASK = Type("uint", 1)
I8, I16, I32, I64 = (Type("int", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type("uint", bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (Type("float", bits) for bits in (16, 32, 64))
