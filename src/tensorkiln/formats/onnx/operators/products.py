"""Matrix products, Einstein sums and Fourier transforms."""

import collections
import math
import string

import numpy as np

from ....core import dtypes
from ....core.errors import ArgumentError, ShapeError
from ....core.shapes import check_axis
from ....core.values import Array, Value, concrete
from ....ops.products import matmul
from ....prims.bilinear import WithBias
from ....prims.broadcast import Sum, broadcast_to
from ....prims.elementwise import add, mul
from ....prims.gather import Iota, gather
from ....prims.matmul import MatMul
from ....prims.pointwise import cast
from ....prims.shape import permute, reshape
from .table import number, operator


@operator("MatMul")
def _matmul(a: Value, b: Value) -> Value:
    return matmul(a, b)


def _scaled(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    return mul(x, factor) if x.dtype in dtypes.FLOATS else cast(mul(cast(x, dtypes.float64), factor), x.dtype)


@operator("Gemm")
def _gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Value:
    if a.ndim == 1:
        row = _gemm(reshape(a, (1, a.size)), b, c, alpha=alpha, beta=beta, transB=transB)
        return reshape(row, (row.size,))
    product = MatMul(bool(transA), bool(transB))
    if c is None or not beta:
        return _scaled(product(a, b), alpha)
    if alpha == 1:
        return WithBias(product)(a, b, _scaled(c, beta))
    return add(_scaled(product(a, b), alpha), _scaled(c, beta))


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


@operator("Einsum")
def _einsum(*operands: Value, equation: str) -> Value:
    left, arrow, right = equation.replace(" ", "").partition("->")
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


@operator("Det")
def _determinant(x: Value) -> Value:
    return np.asarray(np.linalg.det(concrete(x).astype(dtypes.float64))).astype(x.dtype)


def _as_complex(x: Value) -> Array:
    parts = concrete(x).astype(dtypes.float64)
    return parts[..., 0] + 1j * parts[..., 1] if x.shape[-1] == 2 else parts[..., 0]


def _as_pairs(numbers: Array, like: Value) -> Array:
    parts = [numbers.real, numbers.imag] if np.iscomplexobj(numbers) else [numbers]
    return np.stack(parts, -1).astype(like.dtype)


@operator("DFT")
def _fourier(
    x: Value,
    length: Value | None = None,
    axis: Value | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Value:
    along = check_axis("dft", (1 if opset < 20 else -2) if axis is None else number(axis), x.shape)
    transform = ((np.fft.fft, np.fft.rfft), (np.fft.ifft, np.fft.irfft))[bool(inverse)][bool(onesided)]
    return _as_pairs(transform(_as_complex(x), None if length is None else number(length), along), x)


@operator("STFT")
def _short_time_fourier(
    x: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int = 1
) -> Value:
    size = number(length) if length is not None else window.size if window is not None else x.shape[1]
    frames = np.lib.stride_tricks.sliding_window_view(_as_complex(x), size, 1)[:, :: number(step)]
    spectra = np.fft.fft(frames if window is None else frames * concrete(window).astype(dtypes.float64))
    return _as_pairs(spectra[..., : size // 2 + 1] if onesided else spectra, x)
