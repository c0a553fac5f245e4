"""What each elementwise primitive computes, in the kernel language."""

import functools
import operator
from collections.abc import Callable

from ..native.types import F32, F64, I8, I32, MASK, U8, Type
from ..native.values import Val
from ..prims.random import threefry_words
from . import trigonometry, vector_math


def _library(name: str, *args: Val) -> Val:
    """The C library's function, lane by lane."""
    k, element = args[0].function, args[0].type.times(1)
    symbol = name + "f" * (element == F32)
    return k.pack(
        [k.call(symbol, element, *lane) for lane in zip(*[arg.scalars() for arg in args], strict=True)]
    )


def _special(name: str, x: Val) -> Val:
    vectorised: Callable[[Val], Val] = getattr(vector_math, name)
    return vectorised(x) if x.type.bits == 32 else _library(name, x)


def _trigonometric(name: str, x: Val) -> Val:
    vectorised: Callable[[Val], Val] = getattr(trigonometry, name)
    return vectorised(x) if x.type.bits == 32 else _library(name, x)


def maximum(x: Val, y: Val) -> Val:
    return y.ne(y).select(y, x.max(y)) if x.type.is_float else x.max(y)


def minimum(x: Val, y: Val) -> Val:
    return y.ne(y).select(y, x.min(y)) if x.type.is_float else x.min(y)


def _absolute(x: Val) -> Val:
    return x.intrinsic("fabs") if x.type.is_float else (x < 0).select(-x, x)


def _sign(x: Val) -> Val:
    return (x > 0).select(1, (x < 0).select(-1, x.eq(0).select(0, x)))


def _would_trap(y: Val) -> Val:
    """Integer division traps on 0, and on -1 when the quotient overflows."""
    return y.eq(0) | y.eq(-1) if y.type.kind == "int" else y.eq(0)


def _fmod(x: Val, y: Val) -> Val:
    return _library("fmod", x, y) if x.type.is_float else x % _would_trap(y).select(1, y)


def _rounds_wrong_way(remainder: Val, y: Val) -> Val:
    return remainder.ne(0) & (remainder < 0).ne(y < 0)


def _mod(x: Val, y: Val) -> Val:
    remainder = _fmod(x, y)
    result = _rounds_wrong_way(remainder, y).select(remainder + y, remainder)
    return result.intrinsic("copysign", y) if x.type.is_float else result


def _floor_div(x: Val, y: Val) -> Val:
    remainder = _fmod(x, y)
    if x.type.is_float:
        # As Python does it: 1 // 0.1 is 9, though 1 / 0.1 rounds to 10.
        quotient = ((x - remainder) / y).intrinsic("rint")
        floored = _rounds_wrong_way(remainder, y).select(quotient - 1, quotient)
        return y.eq(0).select(x / y, floored.intrinsic("copysign", x / y))
    quotient = _would_trap(y).select(x * y, x // _would_trap(y).select(1, y))
    return _rounds_wrong_way(remainder, y).select(quotient - 1, quotient)


def _shifts_all_out(count: Val) -> Val:
    return (count < 0) | (count >= count.type.bits)


def _shift_right(x: Val, count: Val) -> Val:
    return _shifts_all_out(count).select((x < 0).select(-1, x.like(0)), x >> count)


def _intrinsic(name: str, x: Val) -> Val:
    return x.intrinsic(name)


def convert(x: Val, element: Type) -> Val:
    """The `Cast` primitive."""
    if element == MASK:
        return x if x.type.bits == 1 else x.ne(0)
    if not x.type.is_float or element.is_float:
        return x.to(element)
    if element.bits < 32 or element == I32:
        return _saturate_to_int32(x).to(element)
    return x.to(element)


def _saturate_to_int32(x: Val) -> Val:
    # LLVM's own saturating conversion goes lane by lane on x86.
    top = 2.0**31 - (1 if x.type.times(1) == F64 else 128)
    inside = x.eq(x).select(x.max(-(2.0**31)).min(top), 0)
    return (x > top).select(2**31 - 1, inside.truncated(I32))


def _round_to_byte(away: bool, byte: Type, x: Val, low: Val, high: Val, zero: Val) -> Val:
    held = (x > low).select(x, low).min(high)
    if away:
        whole = (held + held.like(0.5).intrinsic("copysign", held)).truncated(I32)
    else:
        result = I32.times(x.type.lanes)
        whole = x.function.call(f"llvm.lrint.{result.suffix}.{x.type.suffix}", result, held)
    # LLVM makes saturating packs of these bounds, which are cheaper than a plain truncation.
    least = -128 if byte == I8 else 0
    return (whole + zero).intrinsic("smax", least).intrinsic("smin", least + 255).to(byte)


POLYNOMIAL = frozenset({"exp", "expm1", "log", "log1p", "tanh", "erf"})
RULES: dict[str, Callable[..., Val]] = {
    **{
        f"round_{ties}_to_{name}": functools.partial(_round_to_byte, ties == "away", byte)
        for ties in ("away", "even")
        for name, byte in (("int8", I8), ("uint8", U8))
    },
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "floor_div": _floor_div,
    "mod": _mod,
    "fmod": _fmod,
    "abs": _absolute,
    "sign": _sign,
    "maximum": maximum,
    "minimum": minimum,
    "equal": Val.eq,
    "not_equal": Val.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "where": Val.select,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_left": lambda x, count: _shifts_all_out(count).select(0, x << count),
    "shift_right": _shift_right,
    "threefry": lambda key0, key1, counter: threefry_words(
        key0, key1, counter, counter.like(0), counter.like
    )[0],
    **{
        name: functools.partial(_intrinsic, name)
        for name in ("sqrt", "rint", "floor", "ceil", "trunc", "round")
    },
    **{name: functools.partial(_special, name) for name in POLYNOMIAL},
    **{name: functools.partial(_trigonometric, name) for name in ("sin", "cos", "tan")},
    **{
        name: functools.partial(_library, name)
        for name in "pow asin acos atan atan2 sinh cosh asinh acosh atanh".split()  # noqa: SIM905
    },
}
# Those that take an instruction or two, and are better computed again than stored.
CHEAP = frozenset(
    {"add", "sub", "mul", "neg", "abs", "maximum", "minimum", "where", "cast", "and", "or", "xor", "not"}
    | {"equal", "not_equal", "less", "less_equal"}
)
