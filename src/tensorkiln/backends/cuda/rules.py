"""The table of lowering rules. A rule takes the program, the primitive and its operands' buffers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ...core.values import Spec
from ..buffer import Buffer
from .driver import Driver, Problem

_Lower = TypeVar("_Lower", bound=Callable[..., Any])


class Rule(NamedTuple):
    lower: Callable[..., Any]
    needs: Callable[..., Problem | None] | None


_RULES: dict[type, Rule] = {}


def lowers(*kinds: type, needs: Callable[..., Problem | None] | None = None) -> Callable[[_Lower], _Lower]:
    """Register a rule. With `needs(prim, *specs)`, it applies if cuDNN has a plan for that problem."""

    def register(lower: _Lower) -> _Lower:
        _RULES.update(dict.fromkeys(kinds, Rule(lower, needs)))
        return lower

    return register


def has_rule(prim: object) -> bool:
    return type(prim) in _RULES


def rule_for(prim: object, specs: Sequence[Spec], driver: Driver) -> Rule | None:
    rule = _RULES.get(type(prim))
    if rule is None or rule.needs is None:
        return rule
    problem = rule.needs(prim, *specs)
    return None if problem is None or driver.prepare(problem) is None else rule


def result_of(prim: Any, *operands: Buffer) -> Spec:
    spec: Spec = prim.infer(*[Spec(x.shape, x.dtype) for x in operands])
    return spec
