"""Scaled dot-product attention."""

import math
from collections.abc import Callable

from ..core import dtypes
from ..core.errors import ShapeError
from ..core.shapes import broadcast_shapes
from ..core.values import Value
from ..prims.elementwise import add, less, mul, where
from ..prims.gather import positions
from ..prims.matmul import MatMul
from ..prims.pointwise import cast
from ..prims.shape import permute, reshape
from ..prims.softmax import Softmax


def split_heads(x: Value, heads: int) -> Value:
    """(batch, length, heads * size) as (batch, heads, length, size)."""
    if x.ndim != 3 or heads < 1 or x.shape[2] % heads:
        raise ShapeError(f"attention: shape {x.shape} is not (batch, length, features) for {heads} heads")
    return permute(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def merge_heads(x: Value) -> Value:
    """The inverse of `split_heads`."""
    batch, heads, length, size = x.shape
    return reshape(permute(x, (0, 2, 1, 3)), (batch, length, heads * size))


def causal_mask(queries: int, keys: int) -> Value:
    """True where the key comes later than the query."""
    return less(positions((queries, keys), 0), positions((queries, keys), 1))


def attend(
    query: Value,
    key: Value,
    value: Value,
    *masks: Value,
    scale: float | None = None,
    on_weights: Callable[[Value], Value] | None = None,
) -> tuple[Value, Value]:
    """The averages of `value` for each query, and their weights (..., queries, keys).

    The operands are (..., length, size). A boolean mask is true where a query may not look, and any
    other is added to the scores. `scale` is 1 / sqrt(size) by default. `on_weights` is for dropout.
    """
    if (
        min(query.ndim, key.ndim) < 2
        or query.shape[-1] != key.shape[-1]
        or key.shape[:-1] != value.shape[:-1]
    ):
        raise ShapeError(
            f"attention: query {query.shape}, key {key.shape} and value {value.shape} do not fit"
        )
    factor = 1 / math.sqrt(query.shape[-1] or 1) if scale is None else scale
    scores = MatMul(False, True)(mul(query, factor), key)
    for mask in masks:
        if broadcast_shapes("attention mask", scores.shape, mask.shape) != scores.shape:
            raise ShapeError(f"attention: a mask of shape {mask.shape} does not fit scores {scores.shape}")
        if mask.dtype == dtypes.bool_:
            scores = where(mask, -math.inf, scores)
        else:
            scores = add(scores, cast(mask, scores.dtype))
    weights = Softmax((scores.ndim - 1,))(scores)
    if on_weights is not None:
        weights = on_weights(weights)
    return MatMul()(weights, value), weights
