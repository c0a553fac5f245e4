"""Multi-head attention."""

import math
from collections.abc import Sequence
from typing import Any

from tensorkiln.core.dtypes import INTEGERS
from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.core.values import Value
from tensorkiln.ops import attention
from tensorkiln.prims.bilinear import WithBias
from tensorkiln.prims.broadcast import broadcast_to, full
from tensorkiln.prims.elementwise import add, bitwise_or, less, less_equal
from tensorkiln.prims.gather import positions
from tensorkiln.prims.matmul import MatMul
from tensorkiln.prims.pointwise import cast
from tensorkiln.prims.reduce import Mean
from tensorkiln.prims.shape import reshape
from tensorkiln.prims.slicing import Concat, Split, pad
from tensorkiln.transforms.autocast import autocast

from ...core.tensor.promotion import as_value
from ...tensor import Tensor, wrap
from ..layer_arguments import floating, with_rank
from .activation import dropout

_OP = "multi_head_attention"


class _Projections:
    """The query, key, value and output projections in one flat tensor: all weights, then all biases."""

    def __init__(
        self, flat: Value, inputs: Sequence[int], sizes: Sequence[int], biased: Sequence[bool]
    ) -> None:
        self.sizes, self.biased = sizes, biased
        lengths = [rows * size for rows, size in zip(inputs, sizes, strict=True)]
        lengths += [size * bool(flag) for size, flag in zip(sizes, biased, strict=True)]
        if flat.size != sum(lengths):
            raise ShapeError(
                f"{_OP}: projections from {tuple(inputs)} to {tuple(sizes)} features with biases "
                f"{tuple(biased)} need {sum(lengths)} numbers in io_weight_bias, not {flat.size}"
            )
        self.parts = Split(0, tuple(lengths))(reshape(flat, (flat.size,)))

    def apply(self, index: int, x: Value) -> Value:
        """Projection number `index` of (batch, length, features); one of size 0 is left out."""
        (batch, length, features), size = x.shape, self.sizes[index]
        if not size:
            return x
        operands = reshape(x, (batch * length, features)), reshape(self.parts[index], (features, size))
        out = (
            WithBias(MatMul())(*operands, self.parts[4 + index])
            if self.biased[index]
            else MatMul()(*operands)
        )
        return reshape(out, (batch, length, size))


def _as_heads(x: Value, heads: int, projected: bool) -> Value:
    if projected:
        return attention.split_heads(x, heads)
    return broadcast_to(reshape(x, (x.shape[0], 1, *x.shape[1:])), (x.shape[0], heads, *x.shape[1:]))


def _score_mask(mask: Value, scores: tuple[int, ...], allow_windows: bool) -> Value:
    batch, heads, queries, keys = scores
    if allow_windows and mask.dtype in INTEGERS and mask.shape == (2, queries):
        start, stop = (reshape(row, (queries, 1)) for row in Split(0, (1, 1))(mask))
        places = positions((queries, keys), 1, mask.dtype)
        return bitwise_or(less(places, start), less_equal(stop, places))
    if mask.shape not in ((queries, keys), (batch * heads, queries, keys)):
        raise ShapeError(
            f"{_OP}: attn_mask must be {scores[2:]} or {(batch * heads, *scores[2:])}, not {mask.shape}"
        )
    return mask if mask.ndim == 2 else reshape(mask, scores)


def _padding_mask(mask: Value, scores: tuple[int, ...], allow_lengths: bool) -> Value:
    batch, _, _, keys = scores
    if allow_lengths and mask.dtype in INTEGERS and mask.shape == (2, batch):
        lengths = reshape(Split(0, (1, 1))(mask)[1], (batch, 1, 1, 1))
        return less_equal(lengths, positions(scores, 3, mask.dtype))
    if mask.shape != (batch, keys):
        raise ShapeError(f"{_OP}: key_padding_mask must have shape {(batch, keys)}, not {mask.shape}")
    return reshape(mask, (batch, 1, 1, keys))


def _extended(x: Value, bias: Any, with_zeros: bool) -> Value:
    """Projected keys or values, followed by `bias` and by a position of zeros where asked for."""
    row = x.shape[0], 1, x.shape[2]
    extra = [] if bias is None else [broadcast_to(reshape(as_value(bias, x.dtype), (1, 1, row[2])), row)]
    extra += [full(row, 0, x.dtype)] * with_zeros
    return Concat(1)(x, *extra) if extra else x


@autocast(None)
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_heads: int,
    attn_drop: float,
    out_drop: float,
    io_weight_bias: Tensor,
    qproj_size: int | None = None,
    kproj_size: int | None = None,
    vproj_size: int | None = None,
    oproj_size: int | None = None,
    qbias: bool = False,
    kbias: bool = False,
    vbias: bool = False,
    obias: bool = False,
    bias_k: Tensor | None = None,
    bias_v: Tensor | None = None,
    add_zero_attn: bool = False,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    need_weights: bool = False,
    average_attn_weights: bool = False,
    is_causal: bool = False,
    maybe_cudnn_style_mask: bool = False,
    reslink: bool = False,
    training: bool = True,
) -> tuple[Tensor, Tensor | None]:
    """The result for (batch, length, features) inputs, and the attention weights if `need_weights`.

    `io_weight_bias` holds the four (in, out) projection matrices, then their biases. A projection's size
    is `embed_dim` by default, and 0 leaves it out. A boolean mask is true where attention is forbidden,
    and any other is added to the scores; `is_causal` supplies `attn_mask` if there is none. With
    `maybe_cudnn_style_mask`, integer masks of two rows give each query's first key and end, and each
    example's query and key lengths. `reslink` adds `query` to the result.
    """
    if num_heads < 1 or embed_dim < 1 or embed_dim % num_heads:
        raise ArgumentError(f"{_OP}: embed_dim {embed_dim} must be a positive multiple of {num_heads} heads")
    if (bias_k is None) != (bias_v is None):
        raise ArgumentError(f"{_OP}: give both bias_k and bias_v, or neither")
    flat = floating(io_weight_bias)
    inputs = [cast(with_rank(_OP, as_value(x), 3), flat.dtype) for x in (query, key, value)]
    if inputs[0].shape[0] != inputs[1].shape[0] or inputs[1].shape[:2] != inputs[2].shape[:2]:
        raise ShapeError(f"{_OP}: query, key and value of shapes {[x.shape for x in inputs]} do not fit")
    sizes = [embed_dim if size is None else size for size in (qproj_size, kproj_size, vproj_size, oproj_size)]
    features = [*[x.shape[2] for x in inputs], sizes[2] or num_heads * inputs[2].shape[2]]
    projections = _Projections(flat, features, sizes, (qbias, kbias, vbias, obias))
    q, k, v = (projections.apply(index, x) for index, x in enumerate(inputs))

    scores, masks = (q.shape[0], num_heads, q.shape[1], k.shape[1]), []
    if attn_mask is not None:
        masks.append(_score_mask(as_value(attn_mask), scores, maybe_cudnn_style_mask))
    elif is_causal:
        masks.append(attention.causal_mask(*scores[2:]))
    if key_padding_mask is not None:
        masks.append(_padding_mask(as_value(key_padding_mask), scores, maybe_cudnn_style_mask))
    k, v = _extended(k, bias_k, add_zero_attn), _extended(v, bias_v, add_zero_attn)

    heads = [_as_heads(x, num_heads, bool(size)) for x, size in zip((q, k, v), sizes, strict=False)]
    mixed, weights = attention.attend(
        heads[0],
        heads[1],
        heads[2],
        *[pad(mask, [(0, k.shape[1] - scores[3])]) for mask in masks],
        scale=1 / math.sqrt(embed_dim // num_heads if sizes[0] else embed_dim),
        on_weights=lambda x: dropout(wrap(x), attn_drop, training).value,
    )
    out = dropout(wrap(projections.apply(3, attention.merge_heads(mixed))), out_drop, training)
    if reslink:
        out = wrap(add(out.value, inputs[0]))
    if not need_weights:
        return out, None
    if average_attn_weights:
        return out, wrap(reshape(Mean((1,))(weights), (scores[0], *weights.shape[2:])))
    return out, wrap(reshape(weights, (scores[0] * num_heads, *weights.shape[2:])))
