"""Operator attributes, which arrive as Python values, NumPy scalars, or the strings of a symbol file."""

import functools
import types
import typing
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from ..core import dtypes
from ..core.dtypes import DType
from ..core.values import Operand
from ..formats.mxnet.arrays import DTYPES

Floats: TypeAlias = tuple[float, ...]
# Slice bounds, where None is an open end.
Bounds: TypeAlias = tuple[int | None, ...]
Parser: TypeAlias = Callable[[Any], Any]

_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_NO_BRACKETS = str.maketrans("()[],", "     ")


def is_none(given: Any) -> bool:
    return given is None or (type(given) is str and given == "None")


def _integer(given: Any) -> int:
    if isinstance(given, str):
        text = given.strip().removesuffix("L")  # Python 2 wrote long integers so.
        try:
            return int(text)
        except ValueError:
            given = float(text)
    if (whole := int(given)) != given:
        raise ValueError("an integer is needed")
    return whole


def _number(given: Any) -> float:
    """Integers stay exact."""
    if isinstance(given, int | np.integer):
        return int(given)
    return float(_TRUTHS.get(given.lower(), given) if isinstance(given, str) else given)


def _truth(given: Any) -> bool:
    if (found := _TRUTHS.get(str(given).strip().lower())) is None:
        raise ValueError("True or False is needed")
    return found


def as_dtype(given: Any) -> DType:
    """A dtype from its name, its number in MXNet's files, or anything that NumPy takes for one."""
    if isinstance(given, int) or (isinstance(given, str) and given.lstrip("-").isdigit()):
        given = dtypes.float32 if int(given) == -1 else DTYPES.get(int(given), given)
    return dtypes.canonical(given)


def _sequence(entry: Parser, given: Any) -> tuple[Any, ...]:
    if isinstance(given, str):
        given = given.translate(_NO_BRACKETS).split()
    elif not np.iterable(given):
        given = (given,)
    # Pairs, such as the widths of padding, are read in order.
    return tuple(x for part in given for x in (map(entry, part) if type(part) is tuple else (entry(part),)))


def _choice(options: tuple[str, ...], given: Any) -> str:
    if given not in options:
        raise ValueError(f"one of {', '.join(options)} is needed")
    return str(given)


_PARSERS: dict[Any, Parser] = {
    int: _integer,
    float: _number,
    Operand: _number,
    bool: _truth,
    str: str,
    DType: as_dtype,
    Any: lambda given: given,
}


@functools.cache
def parser_for(annotation: Any) -> Parser:
    """The function that converts what users give to the annotated type."""
    if annotation in _PARSERS:
        return _PARSERS[annotation]
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return functools.partial(_choice, parts)
    if origin is tuple:
        return functools.partial(_sequence, parser_for(parts[0]))
    if origin not in (types.UnionType, typing.Union):
        raise TypeError(f"an attribute cannot have the type {annotation}")
    inner = parser_for(parts[0])
    return lambda given: None if is_none(given) else inner(given)


def as_text(given: Any) -> str:
    """An attribute as a symbol file holds it."""
    if isinstance(given, np.dtype) or (isinstance(given, type) and given is not type):
        return np.dtype(given).name
    if isinstance(given, np.generic | np.ndarray):
        given = given.tolist()
    if isinstance(given, tuple | list):
        return str(type(given)(x.item() if isinstance(x, np.generic) else x for x in given))
    return str(given)
