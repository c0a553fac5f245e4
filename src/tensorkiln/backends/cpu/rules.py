"""The registry of lowering rules.

A rule is `rule(program, primitive, *buffers)`. It appends steps and returns the result's buffer, or a
tuple of them; or it raises `UnsupportedError`. Operands may have any strides, and may be empty.
A composite with no rule, or whose rule turns its operands down, is lowered through its decomposition.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ...core import dtypes
from ...core.primitive import Primitive
from ...core.values import Spec
from ..buffer import Buffer

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, slots=True)
class Rule:
    lower: Callable[..., Any]
    # The dtypes of the first operand that the kernels take.
    dtypes: frozenset[dtypes.DType]
    # True if `lower` takes a keyword `tail`: elementwise work that it may do as it stores its result.
    takes_tail: bool


_RULES: dict[type, list[Rule]] = {}


def lowers(
    *kinds: type[Primitive[Any]], only: frozenset[dtypes.DType] = dtypes.ALL, tail: bool = False
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for kind in kinds:
            _RULES.setdefault(kind, []).append(Rule(function, only, tail))
        return function

    return register


def rule_for(prim: object, operands: Sequence[Spec | Buffer]) -> Rule | None:
    rules = _RULES.get(type(prim), ())
    return next((rule for rule in rules if not operands or operands[0].dtype in rule.dtypes), None)


def result_spec(prim: Primitive[Any], *operands: Buffer) -> Spec:
    return prim.infer(*[Spec(operand.shape, operand.dtype) for operand in operands])  # type: ignore[no-any-return]
