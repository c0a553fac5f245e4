"""How each dtype lies in memory and in registers. Halves are computed as float32, and bools as masks."""

from ..native.types import F16, F32, F64, MASK, U8, U16, U32, Type
from ..native.values import Ptr, Val
from .scalar_rules import convert

_STORED = {"bool": U8, "float16": F16, "bfloat16": U16, "float32": F32, "float64": F64}
_STORED |= {f"int{bits}": Type("int", bits) for bits in (8, 16, 32, 64)}
_STORED |= {f"uint{bits}": Type("uint", bits) for bits in (8, 16, 32, 64)}
_COMPUTED = _STORED | {"bool": MASK, "float16": F32, "bfloat16": F32}


def stored_type(dtype: str) -> Type:
    return _STORED[dtype]


def computed_type(dtype: str) -> Type:
    return _COMPUTED[dtype]


def decode(raw: Val, dtype: str) -> Val:
    if dtype == "bfloat16":
        return (raw.to(U32) << 16).bits_as(F32)
    return convert(raw, _COMPUTED[dtype])


def encode(value: Val, dtype: str) -> Val:
    if dtype == "bfloat16":
        bits = value.bits_as(U32)
        nearest_even = bits + 0x7FFF + (bits >> 16 & 1) >> 16
        return value.ne(value).select(0x7FC0, nearest_even).to(U16)
    return value.to(_STORED[dtype])


def rounded(value: Val, dtype: str) -> Val:
    """`value` as it would be after a trip through memory."""
    return decode(encode(value, dtype), dtype) if dtype in ("float16", "bfloat16") else value


def read(at: Ptr, lanes: int, step: Val | None = None, mask: Val | None = None) -> Val:
    """Elements that are `step` apart, or else adjacent and within `mask`."""
    if step is None:
        return at.load(lanes, mask)
    return at.function.pack([at[step * lane] for lane in range(lanes)])


def write(at: Ptr, raw: Val, step: Val | None = None, mask: Val | None = None) -> None:
    if step is None:
        at.store(raw, mask)
        return
    for lane, scalar in enumerate(raw.scalars()):
        at[step * lane] = scalar
