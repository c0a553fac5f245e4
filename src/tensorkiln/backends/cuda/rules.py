"""The table of lowering rules. A rule takes the program, the primitive and its operands' buffers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ...core.values import Spec
from ..buffer import Buffer

_Lower = TypeVar("_Lower", bound=Callable[..., Any])


class Rule(NamedTuple):
    lower: Callable[..., Any]
    applies: Callable[..., bool]


_RULES: dict[type, Rule] = {}


def lowers(*kinds: type, when: Callable[..., bool] = lambda *anything: True) -> Callable[[_Lower], _Lower]:
    """Register a rule, for the operands whose specs satisfy `when(prim, *specs)`."""

    def register(lower: _Lower) -> _Lower:
        _RULES.update(dict.fromkeys(kinds, Rule(lower, when)))
        return lower

    return register


def has_rule(prim: object) -> bool:
    return type(prim) in _RULES


def rule_for(prim: object, specs: Sequence[Spec]) -> Rule | None:
    rule = _RULES.get(type(prim))
    return rule if rule is not None and rule.applies(prim, *specs) else None


def result_of(prim: Any, *operands: Buffer) -> Spec:
    spec: Spec = prim.infer(*[Spec(x.shape, x.dtype) for x in operands])
    return spec
