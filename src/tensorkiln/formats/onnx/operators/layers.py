"""Normalisation, softmax, and the operators that draw random numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....core import dtypes
from ....core.dtypes import DType
from ....core.errors import TransformError
from ....core.interpreter import top_level
from ....core.shapes import broadcast_shapes, check_axis
from ....core.values import Array, Shape, Value
from ....ops.norms import group_norm, local_response_norm, normalize, per_channel, standardize
from ....ops.rearrange import repeat
from ....prims.broadcast import broadcast_to, full
from ....prims.elementwise import add, div, less_equal, mul, power, sqrt, where
from ....prims.pointwise import cast, widen
from ....prims.shape import move_axis, reshape
from ....prims.softmax import LogSoftmax, Softmax
from ....prims.window import SumPool, Window
from ..tensors import dtype_of
from .reductions import softmax_axes
from .table import number, operator


@operator("Softmax")
def _softmax(x: Value, *, axis: int | None = None, opset: int) -> Value:
    return Softmax(softmax_axes(x, axis, opset))(x)


@operator("LogSoftmax")
def _log_softmax(x: Value, *, axis: int | None = None, opset: int) -> Value:
    return LogSoftmax(softmax_axes(x, axis, opset))(x)


@operator("BatchNormalization")
def _batch_norm(
    x: Value,
    *parameters: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    is_test: int = 1,
) -> tuple[Value, ...]:
    if x.ndim == 1:
        out, *others = _batch_norm(
            reshape(x, (x.size, 1)),
            *parameters,
            epsilon=epsilon,
            momentum=momentum,
            training_mode=training_mode,
        )
        return reshape(out, x.shape), *others
    weight, bias, mean, variance = (
        per_channel("batch norm", "a parameter", value, x.shape) if spatial or value.ndim == 1 else value
        for value in parameters
    )
    if is_test and not training_mode:
        return (standardize(x, mean, variance, weight, bias, epsilon),)
    out, *batch = normalize(x, (0, *range(2, x.ndim)), weight, bias, epsilon)
    return out, *[
        add(mul(old, momentum), cast(mul(reshape(new, old.shape), 1 - momentum), old.dtype))
        for old, new in zip(parameters[2:], batch, strict=True)
    ]


@operator("LayerNormalization")
def _layer_norm(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> tuple[Value, ...]:
    axes = tuple(range(check_axis("layer norm", axis, x.shape), x.ndim))
    if bias is not None:
        shape = broadcast_shapes("layer norm", weight.shape, bias.shape)
        weight, bias = broadcast_to(weight, shape), broadcast_to(bias, shape)
    out, mean, variance = normalize(x, axes, weight, bias, epsilon)
    statistics = (mean, div(1, sqrt(add(variance, epsilon)))) if outputs > 1 else ()
    return out, *[cast(value, dtype_of(stash_type)) for value in statistics]


@operator("InstanceNormalization")
def _instance_norm(x: Value, weight: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    gain, offset = (per_channel("instance norm", "a parameter", value, x.shape) for value in (weight, bias))
    return normalize(x, tuple(range(2, x.ndim)), gain, offset, epsilon)[0]


@operator("GroupNormalization")
def _group_norm(
    x: Value,
    weight: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    opset: int,
) -> Value:
    if opset < 21:
        weight, bias = (repeat(value, x.shape[1] // value.size, 0) for value in (weight, bias))
    return group_norm("group norm", x, num_groups, weight, bias, epsilon)


@operator("LRN")
def _local_response_norm(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    if size % 2:
        return local_response_norm(x, size, bias, alpha / size, beta)
    wide, last = widen(x), x.ndim - 1
    sums = SumPool(Window((size,), (1,), (1,), ((size // 2 - 1, size // 2),)))(
        move_axis(mul(wide, wide), 1, last)
    )
    return cast(mul(wide, power(add(mul(move_axis(sums, last, 1), alpha / size), bias), -beta)), x.dtype)


def _generator(state: dict[str, Any], seed: float | None) -> np.random.RandomState:
    """The node's own generator. Its draws would be constants of a compiled graph, so there is none."""
    if top_level():
        raise TransformError("a model that draws random numbers cannot be traced")
    if not state:
        state["generator"] = np.random.RandomState(None if seed is None else int(seed) % (1 << 32))
    generator: np.random.RandomState = state["generator"]
    return generator


@operator("Dropout", foldable=False)
def _dropout(
    x: Value,
    ratio: Value | float | None = None,
    training_mode: Value | None = None,
    *,
    seed: int | None = None,
    is_test: int = 1,
    state: dict[str, Any],
) -> tuple[Value, Value]:
    training = not is_test or (training_mode is not None and number(training_mode))
    if not training or not (rate := 0.5 if ratio is None else number(ratio)):
        return x, full(x.shape, 1, dtypes.bool_)
    kept = less_equal(rate, np.asarray(_generator(state, seed).uniform(size=x.shape)))
    return where(kept, mul(x, 1 / (1 - rate)), 0), kept


def _drawn(draw: Callable[[Shape], Array], like: Value | None, shape: Shape, dtype: int) -> Array:
    kind: DType = dtype_of(dtype) if dtype else dtypes.float32 if like is None else like.dtype
    return np.asarray(draw(shape if like is None else like.shape)).astype(kind)


@operator("RandomUniform", "RandomUniformLike", foldable=False)
def _uniform(
    like: Value | None = None,
    *,
    shape: Shape = (),
    dtype: int = 0,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    state: dict[str, Any],
) -> Value:
    return _drawn(lambda size: _generator(state, seed).uniform(low, high, size), like, shape, dtype)


@operator("RandomNormal", "RandomNormalLike", foldable=False)
def _normal(
    like: Value | None = None,
    *,
    shape: Shape = (),
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    state: dict[str, Any],
) -> Value:
    return _drawn(lambda size: _generator(state, seed).normal(mean, scale, size), like, shape, dtype)
