"""Fused groups of elementwise operations and reductions, as a static parameter of kernels."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ..native.kernel import Kernel
from ..native.types import F64, Type
from ..native.values import Val
from .elements import computed_type, rounded
from .scalar_rules import RULES, convert, maximum, minimum

REDUCTIONS: dict[str, Callable[[Val, Val], Val]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": maximum,
    "min": minimum,
}


class Term(NamedTuple):
    """`op` is "load", "cast", a reduction or an elementwise rule. `args` are earlier terms."""

    op: str
    dtype: str
    args: tuple[int, ...] = ()
    # A last operand that is part of the code.
    literal: int | None = None


class Expression(NamedTuple):
    """The loads come first among the terms. A kernel's operands are those, and then the outputs."""

    terms: tuple[Term, ...]
    outputs: tuple[int, ...]

    @property
    def inputs(self) -> int:
        return sum(term.op == "load" for term in self.terms)

    @property
    def operand_dtypes(self) -> list[str]:
        return [self.terms[index].dtype for index in (*range(self.inputs), *self.outputs)]

    def needed(self, roots: Iterable[int], known: Iterable[int]) -> list[int]:
        """The terms to compute for `roots`, in order."""
        wanted, given = set(roots), set(known)
        for index in range(len(self.terms) - 1, -1, -1):
            if index in wanted and index not in given:
                wanted.update(self.terms[index].args)
        return sorted(wanted - given)

    def evaluate(
        self, roots: Iterable[int], known: Mapping[int, Val], load: Callable[[int], Val]
    ) -> dict[int, Val]:
        """`known` together with `roots`, none of which may need a reduction that is not known."""
        values = dict(known)
        for index in self.needed(roots, known):
            op, dtype, args, literal = self.terms[index]
            if op == "load":
                values[index] = load(index)
                continue
            lanes = max(values[arg].type.lanes for arg in args)
            operands = [values[arg].splat(lanes) for arg in args]
            if literal is not None:
                operands.append(operands[0].like(literal))
            result = convert(operands[0], computed_type(dtype)) if op == "cast" else RULES[op](*operands)
            values[index] = rounded(result, dtype)
        return values


def identity(k: Kernel, op: str, type: Type) -> Val:
    """The value that the reduction `op` starts from."""
    if op in ("sum", "prod"):
        return k.constant(op == "prod", type)
    if type.is_float:
        return k.constant(-math.inf if op == "max" else math.inf, type)
    lowest = -(1 << type.bits - 1) if type.kind == "int" else 0
    return k.constant(lowest if op == "max" else lowest + (1 << type.bits) - 1, type)


def total_type(term: Term) -> Type:
    """Short runs of floats are summed in their own type, and the runs in float64, to bound the error."""
    element = computed_type(term.dtype)
    return F64 if term.op == "sum" and element.is_float else element


def fold(op: str, vector: Val, lanes: int) -> Val:
    """Reduce a vector to `lanes` lanes, by halves."""
    while (half := vector.type.lanes // 2) >= lanes:
        vector = REDUCTIONS[op](vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector
