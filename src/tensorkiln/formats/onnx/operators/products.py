"""Matrix products, Einstein sums and Fourier transforms."""

import numpy as np

from ....core import dtypes
from ....core.shapes import check_axis
from ....core.values import Array, Value, concrete
from ....ops.einsum import einsum
from ....ops.products import matmul
from ....prims.bilinear import WithBias
from ....prims.elementwise import add, mul
from ....prims.matmul import MatMul
from ....prims.pointwise import cast
from ....prims.shape import reshape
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


@operator("Einsum")
def _einsum(*operands: Value, equation: str) -> Value:
    return einsum(equation, *operands)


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
