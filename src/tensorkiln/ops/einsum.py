"""Einstein sums, as batched matrix products."""

import collections
import math
import string

from ..core.errors import ArgumentError, ShapeError
from ..core.values import Value
from ..prims.broadcast import Sum, broadcast_to
from ..prims.gather import Iota, gather
from ..prims.matmul import MatMul
from ..prims.shape import permute, reshape


def _labels(term: str, rank: int) -> str:
    """The axes that an ellipsis stands for get labels of their own, counted from the last."""
    if not set(term.replace("...", "", 1)) <= set(string.ascii_letters):
        raise ArgumentError(f"{term!r} is not a term of an Einstein sum")
    return term.replace("...", "".join(chr(0x100 + i) for i in reversed(range(rank - len(term) + 3))))


def _diagonals(x: Value, labels: str) -> tuple[Value, str]:
    for label, count in collections.Counter(labels).items():
        if count > 1:
            order = sorted(range(x.ndim), key=[other != label for other in labels].__getitem__)
            x = gather(permute(x, tuple(order)), *[Iota(x.shape[order[0]])()] * count)
            labels = label + labels.replace(label, "")
    return x, labels


def _arranged(x: Value, labels: str, groups: list[str], lengths: dict[str, int]) -> Value:
    """`x` with one axis for each group of labels, summed over the labels that are in none."""
    x = broadcast_to(x, tuple(lengths[label] for label in labels))
    wanted = "".join(groups)
    if unwanted := tuple(axis for axis, label in enumerate(labels) if label not in wanted):
        x = Sum(unwanted)(x)
    x = permute(x, (*map(labels.index, wanted), *unwanted))
    return reshape(x, tuple(math.prod(lengths[label] for label in group) for group in groups))


def einsum(equation: str, *operands: Value) -> Value:
    """NumPy's `einsum`, taking the operands from left to right."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    if left.count(",") + 1 != len(operands):
        raise ArgumentError(f"{equation!r} does not describe {len(operands)} operands")
    terms = [_labels(term, x.ndim) for term, x in zip(left.split(","), operands, strict=True)]
    lengths: dict[str, int] = {}
    for term, x in zip(terms, operands, strict=True):
        for label, length in zip(term, x.shape, strict=True):
            if lengths.setdefault(label, length) == 1:
                lengths[label] = length
            elif length not in (1, lengths[label]):
                raise ShapeError(f"the lengths of an axis of {equation!r} differ")
    spread = "".join(sorted((label for label in lengths if not label.isascii()), reverse=True))
    once = sorted(label for label in lengths if label.isascii() and left.count(label) == 1)
    result = right.replace("...", spread) if arrow else spread + "".join(once)
    if len(set(result)) < len(result) or set(result) - set(lengths):
        raise ArgumentError(f"the result of {equation!r} must name distinct axes of the operands")
    x, labels = _diagonals(operands[0], terms[0])
    for position in range(1, len(terms)):
        y, others = _diagonals(operands[position], terms[position])
        later = result + "".join(terms[position + 1 :])
        batch = "".join(label for label in labels if label in others and label in later)
        summed = "".join(label for label in labels if label in others and label not in later)
        rows = "".join(label for label in labels if label not in others and label in later)
        columns = "".join(label for label in others if label not in labels and label in later)
        x = MatMul()(
            _arranged(x, labels, [*batch, rows, summed], lengths),
            _arranged(y, others, [*batch, summed, columns], lengths),
        )
        labels = batch + rows + columns
        x = reshape(x, tuple(lengths[label] for label in labels))
    return _arranged(x, labels, list(result), lengths)
