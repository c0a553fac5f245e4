"""Products of matrices, and those of attention."""

import functools
import math
from typing import Literal, TypeAlias

import numpy as np

from ..core.errors import ShapeError
from ..core.values import Value
from ..ops.indexing import take
from ..prims.elementwise import div, mul
from ..prims.matmul import MatMul
from ..prims.shape import permute, reshape
from .arithmetic import through_floats
from .table import operator

Storage: TypeAlias = Literal["csr", "default", "row_sparse"]


@operator("dot _sparse_dot")
def dot(
    lhs: Value,
    rhs: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: Storage | None = None,
) -> Value:
    """Sum over the last axis of `lhs` and the first of `rhs`. Transposing takes the other end."""
    a, b = lhs.shape or (1,), rhs.shape or (1,)
    inner, rows = (a[0], a[1:]) if transpose_a else (a[-1], a[:-1])
    other, columns = (b[-1], b[:-1]) if transpose_b else (b[0], b[1:])
    if inner != other:
        raise ShapeError(f"shapes {lhs.shape} and {rhs.shape} do not fit: {inner} is not {other}")
    left = reshape(lhs, (math.prod(rows), inner)[:: -1 if transpose_a else 1])
    right = reshape(rhs, (inner, math.prod(columns))[:: -1 if transpose_b else 1])
    return reshape(through_floats(MatMul(transpose_a, transpose_b))(left, right), rows + columns or (1,))


@operator("batch_dot _npx_batch_dot")
def batch_dot(
    lhs: Value,
    rhs: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: Storage | None = None,
) -> Value:
    if lhs.ndim < 3 or lhs.shape[:-2] != rhs.shape[:-2]:
        raise ShapeError(f"shapes {lhs.shape} and {rhs.shape} must be matrices with the same batch axes")
    return MatMul(transpose_a, transpose_b)(lhs, rhs)


@operator("khatri_rao")
def khatri_rao(*args: Value, num_args: int = 0) -> Value:
    """The Kronecker product of each column."""
    if any(x.ndim != 2 or x.shape[1] != args[0].shape[-1] for x in args):
        raise ShapeError(f"matrices with as many columns are needed, not {[x.shape for x in args]}")

    def pair(a: Value, b: Value) -> Value:
        return reshape(mul(reshape(a, (a.shape[0], 1, a.shape[1])), b), (a.shape[0] * b.shape[0], a.shape[1]))

    return functools.reduce(pair, args)


def _heads(packed: Value, heads: int, parts: int, part: int) -> Value:
    """From (steps, batch, heads * parts * size), one part of every head as (batch * heads, steps, size)."""
    if packed.ndim != 3 or heads < 1 or packed.shape[2] % (heads * parts):
        raise ShapeError(f"shape {packed.shape} is not (steps, batch, {heads} heads * {parts} * size)")
    steps, batch, width = packed.shape
    split = reshape(packed, (steps, batch * heads, parts, width // (heads * parts)))
    return permute(take(split, (slice(None), slice(None), part)), (1, 0, 2))


def _scores(queries: Value, keys: Value) -> Value:
    return MatMul(False, True)(div(queries, math.sqrt(queries.shape[2])), keys)


def _attended(attention: Value, values: Value, heads: int) -> Value:
    found = permute(MatMul()(attention, values), (1, 0, 2))
    return reshape(found, (found.shape[0], found.shape[1] // heads, heads * found.shape[2]))


@operator("_contrib_interleaved_matmul_selfatt_qk")
def self_attention_scores(queries_keys_values: Value, *, heads: int) -> Value:
    return _scores(_heads(queries_keys_values, heads, 3, 0), _heads(queries_keys_values, heads, 3, 1))


@operator("_contrib_interleaved_matmul_selfatt_valatt")
def self_attention_values(queries_keys_values: Value, attention: Value, *, heads: int) -> Value:
    return _attended(attention, _heads(queries_keys_values, heads, 3, 2), heads)


@operator("_contrib_interleaved_matmul_encdec_qk")
def cross_attention_scores(queries: Value, keys_values: Value, *, heads: int) -> Value:
    return _scores(_heads(queries, heads, 1, 0), _heads(keys_values, heads, 2, 0))


@operator("_contrib_interleaved_matmul_encdec_valatt")
def cross_attention_values(keys_values: Value, attention: Value, *, heads: int) -> Value:
    return _attended(attention, _heads(keys_values, heads, 2, 1), heads)


def _fourier_matrix(length: int, like: Value) -> Value:
    """(length, 2 * length): real and imaginary parts take turns."""
    angles = -2 * np.pi / length * np.outer(np.arange(length), np.arange(length))
    return np.stack([np.cos(angles), np.sin(angles)], -1).reshape(length, 2 * length).astype(like.dtype)


@operator("_contrib_fft")
def fourier(data: Value, *, compute_size: int = 128) -> Value:
    return dot(data, _fourier_matrix(data.shape[-1], data))


@operator("_contrib_ifft")
def inverse_fourier(data: Value, *, compute_size: int = 128) -> Value:
    """The real part, not divided by the length."""
    return dot(data, _fourier_matrix(data.shape[-1] // 2, data), transpose_b=True)
