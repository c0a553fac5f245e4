"""The table of operators, and the reading of their operands.

An operator is a function whose positional arguments are the node's inputs, None where left out, and whose
keywords are its attributes. It returns a value, or a tuple of them. A node with any other attribute is
refused. Three more keywords are filled in for those who take them: `opset`, the number of `outputs`,
and `state`, a dictionary of the node's own.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ....core.errors import ArgumentError
from ....core.values import Value, concrete
from ....prims.shape import reshape

# What later opsets pass as an input, earlier ones often pass as an attribute.
Integers: TypeAlias = Value | Sequence[int]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Choice = TypeVar("_Choice")


class Operator(NamedTuple):
    function: Callable[..., Any]
    keywords: frozenset[str]
    foldable: bool


OPERATORS: dict[str, Operator] = {}


def operator(*names: str, foldable: bool = True) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        parameters = inspect.signature(function).parameters.values()
        keywords = frozenset(
            p.name for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)
        )
        OPERATORS.update(dict.fromkeys(names, Operator(function, keywords, foldable)))
        return function

    return register


def integers(given: Integers | None) -> tuple[int, ...]:
    """Numbers that decide a shape. If they depend on the model's inputs, it cannot be compiled."""
    if given is None or isinstance(given, Sequence):
        return tuple(given or ())
    return tuple(map(int, concrete(given).ravel().tolist()))


def number(given: Value | float) -> Any:
    return given if isinstance(given, int | float) else concrete(given).item()


def as_scalar(value: Value) -> Value:
    """A value of one element without its axes. A constant stays one."""
    return value.reshape(()) if isinstance(value, np.ndarray) else reshape(value, ())


def known_number(value: Value | None) -> Any:
    """The number in a scalar constant, or None for any other value."""
    return value.item() if isinstance(value, np.ndarray) and not value.ndim else None


def choose(name: str, given: str, choices: Mapping[str, _Choice]) -> _Choice:
    if given not in choices:
        raise ArgumentError(f"{name} must be one of {', '.join(choices)}, not {given!r}")
    return choices[given]
