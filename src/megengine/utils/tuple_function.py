"""Turning one number or several into a tuple with one for each axis."""

import functools
from collections.abc import Iterable
from typing import Any

from tensorkiln.core.errors import ArgumentError

from ..core.tensor.arguments import as_number


def get_ndtuple(value: Any, *, n: int, allow_zero: bool = True) -> tuple[int, ...]:
    """`n` whole numbers, none of them negative."""
    several = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    numbers = tuple(int(as_number(number)) for number in (value if several else [value] * n))
    least = 0 if allow_zero else 1
    if len(numbers) != n or min(numbers) < least:
        raise ArgumentError(f"expected one number or {n} of them, each at least {least}, not {value!r}")
    return numbers


_single = functools.partial(get_ndtuple, n=1)
_pair = functools.partial(get_ndtuple, n=2)
_pair_nonzero = functools.partial(get_ndtuple, n=2, allow_zero=False)
_triple = functools.partial(get_ndtuple, n=3)
_triple_nonzero = functools.partial(get_ndtuple, n=3, allow_zero=False)
_quadruple = functools.partial(get_ndtuple, n=4)
