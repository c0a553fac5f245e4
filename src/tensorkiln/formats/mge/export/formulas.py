"""Finding how a number in a graph follows from the lengths of its values.

A number is known at several sizes of the inputs. The simplest formula that gives it at all of them wins.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeAlias

import numpy as np

from ....core import dtypes
from ....core.dtypes import DType
from ....core.values import Array
from ..operators.table import make, make_constant
from ..program import StoredType, Var

# The most lengths that are tried in pairs and triples, and the largest divisor that is tried.
_MAX_COMBINED = 12
_MAX_DIVISOR = 128


class Term(NamedTuple):
    """A number's value at each size, and how to compute it in the graph."""

    samples: Array
    build: Callable[[], Var]


_Operand: TypeAlias = Term | int
_INTEGER_MODES: dict[str, Callable[..., Array]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "FLOOR_DIV": np.floor_divide,
    "MOD": np.mod,
    "MIN": np.minimum,
    "MAX": np.maximum,
}


def converted(var: Var, old: DType, new: DType) -> Var:
    return var if old == new else make("TypeCvt", var, stored=StoredType.of(new)).outputs[0]


def length_of(var: Var, axis: int, samples: Sequence[int]) -> Term:
    return Term(np.array(samples, np.int64), lambda: make("GetVarShape", var, axis=axis).outputs[0])


def _combined(mode: str, left: _Operand, right: _Operand) -> Term:
    if (
        isinstance(left, Term)
        and isinstance(right, int)
        and right == {"ADD": 0, "MUL": 1, "FLOOR_DIV": 1}.get(mode)
    ):
        return left
    sides = left, right

    def build() -> Var:
        inputs = [s.build() if isinstance(s, Term) else make_constant(np.array(s, np.int32)) for s in sides]
        return make("Elemwise", *inputs, mode=mode).outputs[0]

    return Term(_INTEGER_MODES[mode](*[s.samples if isinstance(s, Term) else s for s in sides]), build)


def _products(lengths: Sequence[Term]) -> Iterator[Term]:
    near = lengths[:_MAX_COMBINED]
    for first, second in itertools.combinations_with_replacement(near, 2):
        yield _combined("MUL", first, second)
    for first, second, third in itertools.combinations(near, 3):
        yield _combined("MUL", _combined("MUL", first, second), third)


def _sums(lengths: Sequence[Term]) -> Iterator[Term]:
    for first, second in itertools.combinations(lengths[:_MAX_COMBINED], 2):
        yield from (_combined(mode, first, second) for mode in ("ADD", "SUB", "MIN", "MAX"))


def _linear(term: Term, wanted: Array) -> Term | None:
    """`a * term + b` for whole a and b, if that gives `wanted`."""
    low, high = term.samples.argmin(), term.samples.argmax()
    run = int(term.samples[high] - term.samples[low])
    slope = int(wanted[high] - wanted[low]) // run if run else 0
    offset = int(wanted[low] - slope * term.samples[low])
    if (
        not slope
        or max(abs(slope), abs(offset)) >= 1 << 31
        or (slope * term.samples + offset != wanted).any()
    ):
        return None
    return _combined("ADD", _combined("MUL", term, slope), offset)


def _rounded(term: Term, wanted: Array) -> Iterator[Term]:
    """Ways to divide or bound `term` with rounding, of which `wanted` may be a linear function."""
    yield _combined("MIN", term, int(abs(wanted).max()))
    yield _combined("MAX", term, int(abs(wanted).min()))
    top = term.samples.argmax()
    ratio = Fraction(int(abs(wanted[top])), int(term.samples[top]) or 1)
    for divisor in range(2, _MAX_DIVISOR + 1):
        yield _combined("FLOOR_DIV", term, divisor)
        yield _combined("FLOOR_DIV", _combined("ADD", term, divisor - 1), divisor)
        if (factor := round(ratio * divisor)) > 1:
            yield _combined("FLOOR_DIV", _combined("MUL", term, factor), divisor)
    for divisor in range(2, _MAX_DIVISOR + 1):
        yield _combined("MOD", term, divisor)
        yield _combined("MOD", _combined("ADD", term, divisor - 1), divisor)
    for divisor in 4, 8, 16, 32, 64, 128:
        # Either half of what is missing to the next multiple, as padding on both sides takes.
        missing = _combined(
            "SUB", divisor - 1, _combined("MOD", _combined("ADD", term, divisor - 1), divisor)
        )
        half = _combined("FLOOR_DIV", missing, 2)
        yield from (half, _combined("SUB", missing, half), _combined("ADD", term, half))


def _with_same_causes(wanted: Array, terms: Sequence[Term]) -> list[Term]:
    """The terms of which `wanted` is some function."""
    return [
        t
        for t in terms
        if len(set(zip(t.samples.tolist(), wanted.tolist(), strict=True))) == len(set(t.samples.tolist()))
    ]


def whole_number(wanted: Array, lengths: Sequence[Term]) -> Term | None:
    """An int32 formula in `lengths`, of which earlier ones are preferred."""
    wanted = wanted.astype(np.int64)
    for term in itertools.chain(lengths, _products(lengths)):
        if (term.samples == wanted).all():
            return term
    causes = _with_same_causes(wanted, [*lengths, *_products(lengths)])[:_MAX_COMBINED]
    rounded = (candidate for term in causes for candidate in _rounded(term, wanted))
    for term in itertools.chain(lengths, _products(lengths), _sums(lengths), rounded):
        if found := _linear(term, wanted):
            return found
    return None


def real_number(wanted: Array, lengths: Sequence[Term]) -> Var | None:
    """A formula in `lengths` with the dtype of `wanted`: a whole number, or a multiple of a power of one."""
    if not np.isfinite(wanted).all():
        return None
    if (
        (wanted == np.round(wanted)).all()
        and abs(wanted).max() < 1 << 31
        and (whole := whole_number(wanted, lengths))
    ):
        return converted(whole.build(), dtypes.int32, wanted.dtype)
    if wanted.dtype not in dtypes.FLOATS:
        return None
    shifted = [_combined("ADD", term, -1) for term in lengths[:_MAX_COMBINED]]
    for term in itertools.chain(lengths, _products(lengths), shifted):
        for exponent in 1, -1, 0.5, -0.5:
            factors = wanted.astype(np.float64) / np.maximum(term.samples, 1e-9) ** exponent
            if np.allclose(factors, factors[0], rtol=1e-6, atol=0):
                base = converted(term.build(), dtypes.int32, dtypes.float32)
                power = make("PowC", base, exp=exponent).outputs[0]
                scaled = make("Elemwise", power, make_constant(factors[:1].astype(np.float32)), mode="MUL")
                return converted(scaled.outputs[0], dtypes.float32, wanted.dtype)
    return None
