"""Conversions and checks of the arguments that the layer functions share."""

from typing import Any, TypeAlias

from tensorkiln.core.dtypes import FLOATS, float32, int32
from tensorkiln.core.errors import ArgumentError, DTypeError, ShapeError
from tensorkiln.core.values import Shape, Value
from tensorkiln.prims.pointwise import cast

from ..core.tensor.arguments import as_ints
from ..core.tensor.promotion import as_value

# One length for all spatial axes, or one for each.
Lengths: TypeAlias = int | tuple[int, ...] | list[int]


def floating(inp: Any) -> Value:
    """The value of `inp`, as float32 unless it has a float type already."""
    x = as_value(inp)
    return x if x.dtype in FLOATS else cast(x, float32)


def optional(inp: Any) -> Value | None:
    """The value of an argument that may be left out."""
    return None if inp is None else as_value(inp)


def class_labels(inp: Any) -> Value:
    """The value of `inp` as int32. Programs often hold their labels as floats."""
    return cast(as_value(inp), int32)


def with_rank(op: str, x: Value, ndim: int) -> Value:
    """`x`, which must have `ndim` axes."""
    if x.ndim != ndim:
        raise ShapeError(f"{op}: the input must have {ndim} axes, but has shape {x.shape}")
    return x


def whole_numbers(op: str, name: str, given: Any) -> Shape:
    """A number, a sequence or a tensor as a tuple of plain ints."""
    try:
        return as_ints(given)
    except (TypeError, ValueError):
        raise DTypeError(f"{op}: {name} must be given in whole numbers, not as {given!r}") from None


def per_axis(op: str, name: str, given: Any, rank: int) -> Shape:
    """`Lengths` as one plain int for each of `rank` axes."""
    if type(given) is int:
        return (given,) * rank
    numbers = whole_numbers(op, name, given)
    if len(numbers) == rank:
        return numbers
    if len(numbers) == 1:
        return numbers * rank
    raise ArgumentError(f"{op}: {name} must be one number or {rank}, not {given!r}")


def choice(op: str, name: str, given: Any, options: tuple[str, ...]) -> str:
    """The one of the lower-case `options` that a string or an enumeration member names, in any case."""
    if given in options:
        return str(given)
    word = str(getattr(given, "name", given)).lower()
    if word not in options:
        raise ArgumentError(f"{op}: {name} must be one of {', '.join(options)}, not {given!r}")
    return word
