"""Sine, cosine and tangent of float32 vectors of any magnitude, without branches.

The work is done in float64, so results are within one unit in the last place.
"""

import math

from ..native.types import F32, F64
from ..native.values import Val

# 1 / (2 pi), times 2^176.
_TURNS_PER_RADIAN, _FRACTION_BITS = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10, 176
# A float32 times a number of this many bits is exact in float64.
_PIECE_BITS = 29
# The Taylor series of sin(pi r) / r, in powers of r^2, for |r| <= 1/2.
_SINE = [(-1) ** n * math.pi ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(7)]


def _pieces() -> list[float]:
    """Numbers that add up to 1 / (2 pi). All but the last have at most `_PIECE_BITS` bits."""
    rest, pieces = _TURNS_PER_RADIAN, []
    for count in range(1, 5):
        lower = rest % (1 << _FRACTION_BITS - count * _PIECE_BITS)
        pieces.append(rest - lower)
        rest = lower
    return [piece / (1 << _FRACTION_BITS) for piece in (*pieces, rest)]


def _fraction(x: Val) -> Val:
    return x - x.intrinsic("rint")


def _turns(x: Val) -> Val:
    """`x / (2 pi)`, less some whole number. Whole turns leave each exact product before it is added."""
    wide = x.to(F64)
    first, *others = (_fraction(wide * piece) for piece in _pieces())
    return sum(others, first)


def _sine_of_turns(turns: Val) -> Val:
    half_turns = _fraction(turns) * 2.0
    whole = half_turns.intrinsic("rint")
    rest = half_turns - whole
    total, square = rest.like(_SINE[-1]), rest * rest
    for coefficient in _SINE[-2::-1]:
        total = total.mul_add(square, coefficient)
    return total * whole.eq(0.0).select(rest, -rest)


def sin(x: Val) -> Val:
    return x.eq(0.0).select(x, _sine_of_turns(_turns(x)).to(F32))


def cos(x: Val) -> Val:
    return _sine_of_turns(_turns(x) + 0.25).to(F32)


def tan(x: Val) -> Val:
    turns = _turns(x)
    return x.eq(0.0).select(x, (_sine_of_turns(turns) / _sine_of_turns(turns + 0.25)).to(F32))
