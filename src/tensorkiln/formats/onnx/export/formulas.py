"""Finding how a number that differs between drafts follows from the lengths of axes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

# One number from each draft.
Series: TypeAlias = tuple[Any, ...]
# A constant, ("Length", series), or an ONNX operator and its operands. "Cast" goes to float64.
Formula: TypeAlias = int | float | tuple[Any, ...]

_MAX_DIVISOR = 64
# Products are searched among this many lengths: the inputs' and the most recent.
_FACTORS = 12


def _products(known: Sequence[Series]) -> Iterator[tuple[Series, Formula]]:
    for series in known:
        yield series, ("Length", series)
    few = known if len(known) <= _FACTORS else [*known[: _FACTORS // 3], *known[_FACTORS // 3 - _FACTORS :]]
    for count in 2, 3, 4:
        for factors in itertools.combinations_with_replacement(few, count):
            formula: Formula = ("Length", factors[0])
            for factor in factors[1:]:
                formula = ("Mul", formula, ("Length", factor))
            yield tuple(map(math.prod, zip(*factors, strict=True))), formula


def _affine(formula: Formula, slope: int, offset: int, divisor: int) -> Formula:
    for operator, operand, neutral in ("Mul", slope, 1), ("Add", offset, 0), ("Div", divisor, 1):
        formula = formula if operand == neutral else (operator, formula, operand)
    return formula


def _line(target: Series, source: Series, formula: Formula) -> Formula | None:
    other = next(i for i, length in enumerate(source) if length != source[0])
    slope = Fraction(target[other] - target[0], source[other] - source[0])
    offsets = {t * slope.denominator - s * slope.numerator for t, s in zip(target, source, strict=True)}
    return _affine(formula, slope.numerator, offsets.pop(), slope.denominator) if len(offsets) == 1 else None


def _rounded(target: Series, source: Series) -> Iterator[Formula]:
    for divisor in range(2, _MAX_DIVISOR + 1):
        for slope, offset in (
            (1, 0),
            (1, divisor - 1),
            *[(n, 0) for n in range(2, 2 * min(divisor, 5) * (divisor <= 10))],
        ):
            if all(t == (s * slope + offset) // divisor for t, s in zip(target, source, strict=True)):
                yield _affine(("Length", source), slope, offset, divisor)
        # What is left over, and what is missing to the next multiple.
        if all(t == s % divisor for t, s in zip(target, source, strict=True)):
            yield ("Mod", ("Length", source), divisor)
        if all(t == -s % divisor for t, s in zip(target, source, strict=True)):
            yield ("Mod", ("Mul", ("Length", source), -1), divisor)


def _bounded(target: Series, source: Series) -> Iterator[Formula]:
    """Multiples next to a length, halves of what is missing to one, and a length with a limit."""
    length = ("Length", source)
    for divisor in range(2, _MAX_DIVISOR + 1):
        missing = ("Mod", ("Mul", length, -1), divisor)
        for offset in 0, divisor - 1:
            if target == tuple((s + offset) // divisor * divisor for s in source):
                yield ("Mul", _affine(length, 1, offset, divisor), divisor)
        for offset in 0, 1:
            if target == tuple((-s % divisor + offset) // 2 for s in source):
                yield _affine(missing, 1, offset, 2)
    halves = tuple(s // 2 for s in source)
    if len(set(halves)) > 1 and (line := _line(target, halves, ("Div", length, 2))):
        yield line
    for limit in {t + s for t, s in zip(target, source, strict=True) if t > 0}:
        if target == tuple(max(limit - s, 0) for s in source):
            yield ("Max", ("Sub", limit, length), 0)
    if target == tuple(min(s, max(target)) for s in source):
        yield ("Min", length, max(target))
    if target == tuple(max(s, min(target)) for s in source):
        yield ("Max", length, min(target))


def _with_rounding(target: Series, sources: Sequence[Series]) -> Iterator[Formula]:
    for formulas, series in itertools.product((_rounded, _bounded), sources):
        yield from formulas(target, series)


def integer_formulas(
    target: Series, known: Sequence[Series], near: Sequence[Series] = ()
) -> Iterator[Formula]:
    """Formulas that give `target` in every draft, the simplest first.

    Remainders of several lengths may agree by chance, so the `near` ones, of the operator's inputs, go first.
    """
    if target in known:
        yield ("Length", target)
    for series, formula in _products(known):
        if len(set(series)) > 1 and (line := _line(target, series, formula)):
            yield line
    yield from _with_rounding(target, near)
    for first, second in itertools.permutations(known, 2):
        for operator, sign in ("Add", 1), ("Sub", -1):
            series = tuple(a + sign * b for a, b in zip(first, second, strict=True))
            formula = (operator, ("Length", first), ("Length", second))
            if len(set(series)) > 1 and (line := _line(target, series, formula)):
                yield line
    yield from _with_rounding(target, known)
    for first, second in itertools.combinations(known, 2):
        for operator, pick in ("Min", min), ("Max", max):
            if target == tuple(map(pick, first, second)):
                yield (operator, ("Length", first), ("Length", second))


def real_formulas(target: Series, known: Sequence[Series], tolerance: float) -> Iterator[Formula]:
    """Multiples of a product of lengths, of its root or of their inverses, and what integers would give."""
    # The step of evenly spaced numbers is a multiple of 1 / (length - 1).
    gaps = [(tuple(n - 1 for n in series), ("Sub", ("Length", series), 1)) for series in known]
    for series, formula in itertools.chain(_products(known), gaps):
        for exponent in (1.0, -1.0, 0.5, -0.5) if min(series) > 0 else ():
            factor = target[0] / series[0] ** exponent
            pairs = zip(target, series, strict=True)
            if all(math.isclose(t, factor * s**exponent, rel_tol=tolerance) for t, s in pairs):
                power = ("Cast", formula) if exponent == 1 else ("Pow", ("Cast", formula), exponent)
                yield ("Mul", power, float(factor))
    if all(float(number).is_integer() for number in target):
        yield from (("Cast", found) for found in integer_formulas(tuple(map(int, target)), known))
