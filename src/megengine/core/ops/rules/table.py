"""The table from a built-in operator's class to the function that computes it."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from tensorkiln.core.errors import ArgumentError

from ..._imperative_rt.opdef import OpDef

# Takes the operator and its input tensors, and returns a tensor or several.
Rule: TypeAlias = Callable[..., Any]
_RuleT = TypeVar("_RuleT", bound=Rule)

RULES: dict[type[OpDef], Rule] = {}


def rule(*kinds: type[OpDef]) -> Callable[[_RuleT], _RuleT]:
    """Enter a function in the table, for these classes."""

    def enter(function: _RuleT) -> _RuleT:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return enter


def require(op: OpDef, **allowed: tuple[Any, ...]) -> None:
    """Refuse `op` unless each named parameter has one of the given values."""
    for name, values in allowed.items():
        if (given := getattr(op, name)) not in values:
            raise ArgumentError(f"{op}: {name}={given} is not supported; use one of {list(values)}")
