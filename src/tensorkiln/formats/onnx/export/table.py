"""The table of rules that write primitives as ONNX nodes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ....core.primitive import Primitive
from ....core.values import Spec
from ....prims.pointwise import Elementwise, Fused

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Rule(NamedTuple):
    # Given the draft, the node and what stands for its operands, it returns what stands for its results.
    write: Callable[..., Any]
    # Given the primitive, the specs of its operands and the opset. A composite is otherwise decomposed.
    applies: Callable[[Any, Sequence[Spec], int], bool]


# By the name of an elementwise primitive, and by the class of any other.
RULES: dict[str | type, Rule] = {}


def rule(
    *keys: str | type, when: Callable[[Any, Sequence[Spec], int], bool] = lambda prim, specs, opset: True
) -> Callable[[_Function], _Function]:
    def register(write: _Function) -> _Function:
        RULES.update(dict.fromkeys(keys, Rule(write, when)))
        return write

    return register


def rule_for(prim: Primitive[Any], specs: Sequence[Spec], opset: int) -> Rule | None:
    found = RULES.get(prim.label if isinstance(prim, Elementwise | Fused) else type(prim))
    return found if found and found.applies(prim, specs, opset) else None
