"""Normalisation layers."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from ..core import dtypes
from ..core.dtypes import DType
from ..core.errors import ArgumentError, ShapeError
from ..core.shapes import check_axis
from ..core.values import Shape, Value, scalar
from ..ops import norms
from ..ops.arithmetic import constant_power, square
from ..prims import elementwise as e
from ..prims.activations import relu
from ..prims.broadcast import Sum
from ..prims.pointwise import cast
from ..prims.shape import reshape, stop_gradient
from .table import Attributes, Run, define, from_data, operator

_STATISTICS = "gamma", "beta", "moving_mean", "moving_var"


def _along(data: Value, axis: int, **parameters: Value) -> list[Value]:
    """Parameters with one number per position along `axis`, shaped to broadcast against `data`."""
    length = data.shape[axis]
    for name, value in parameters.items():
        if value.shape != (length,):
            raise ShapeError(
                f"for an input of {data.shape}, {name} must have shape {(length,)}, not {value.shape}"
            )
    shape = (1,) * axis + (length,) + (1,) * (data.ndim - axis - 1)
    return [reshape(value, shape) for value in parameters.values()]


def _per_position(default_axis: int) -> Callable[..., Mapping[str, Shape]]:
    return from_data(lambda a, shape: dict.fromkeys(_STATISTICS, (shape[a.get("axis", default_axis)],)))


def _with_statistics(spread: str) -> Callable[[Attributes], tuple[str, ...]]:
    return lambda a: ("output", "mean", spread) if a["output_mean_var"] else ("output",)


def batch_norm(
    data: Value,
    gamma: Value,
    beta: Value,
    moving_mean: Value,
    moving_var: Value,
    *,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
    cudnn_off: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    run: Run,
) -> tuple[Value, ...]:
    """The statistics that it can output are the mean and the inverse of the standard deviation."""
    axis = check_axis("BatchNorm", axis, data.shape)
    running = stop_gradient(moving_mean), stop_gradient(moving_var)
    gain, offset, mean, variance = _along(
        data, axis, gamma=gamma, beta=beta, moving_mean=running[0], moving_var=running[1]
    )
    updates: tuple[Value, ...] = ()
    if run.training and not use_global_stats:
        others = tuple(other for other in range(data.ndim) if other != axis)
        out, mean, variance = norms.normalize(data, others, None if fix_gamma else gain, offset, eps)
        rates = scalar(momentum, mean.dtype), scalar(1, mean.dtype)
        updates = norms.RunningStatistics()(*running, stop_gradient(mean), stop_gradient(variance), *rates)
    else:
        out = norms.standardize(data, mean, variance, None if fix_gamma else gain, offset, eps)
    if not output_mean_var:
        return out, *updates
    statistics = mean, constant_power(e.add(variance, eps), -0.5)
    return out, *[stop_gradient(reshape(x, gamma.shape)) for x in statistics], *updates


def _batch_norm_with_relu(*inputs: Value, **attributes: Any) -> tuple[Value, ...]:
    out, *others = batch_norm(*inputs, **attributes)
    return relu(out), *others


_batch_norm_with_relu.__wrapped__ = batch_norm  # type: ignore[attr-defined]


def _sync_batch_norm(
    data: Value,
    gamma: Value,
    beta: Value,
    moving_mean: Value,
    moving_var: Value,
    *,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    ndev: int = 1,
    key: str = "",
    run: Run,
) -> tuple[Value, ...]:
    if ndev > 1 and run.training and not use_global_stats:
        raise ArgumentError(f"statistics cannot be shared among {ndev} devices; train with num_devices=1")
    inputs = data, gamma, beta, moving_mean, moving_var
    modes: Any = {
        "fix_gamma": fix_gamma,
        "use_global_stats": use_global_stats,
        "output_mean_var": output_mean_var,
    }
    return batch_norm(*inputs, eps=eps, momentum=momentum, run=run, **modes)


def _statistics_dtypes(attributes: Attributes, first: DType) -> Mapping[str, DType]:
    return dict.fromkeys(_STATISTICS, dtypes.widened(first))


for _names, _function in (
    ("BatchNorm _npx_batch_norm", batch_norm),
    ("BatchNorm_v1", batch_norm),
    ("_contrib_BatchNormWithReLU", _batch_norm_with_relu),
    ("_contrib_SyncBatchNorm", _sync_batch_norm),
):
    define(
        _names,
        _function,
        outputs=_with_statistics("var"),
        hidden=2,
        updates=(3, 4),
        shapes=_per_position(1),
        dtypes=_statistics_dtypes,
        initializers={"moving_mean": '["zero", {}]', "moving_var": '["one", {}]'},
    )


@operator("LayerNorm _npx_layer_norm", outputs=_with_statistics("std"), hidden=2, shapes=_per_position(-1))
def layer_norm(
    data: Value,
    gamma: Value,
    beta: Value,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> Value | tuple[Value, ...]:
    axis = check_axis("LayerNorm", axis, data.shape)
    gain, offset = _along(data, axis, gamma=gamma, beta=beta)
    out, mean, variance = norms.normalize(data, (axis,), gain, offset, eps)
    return (
        (out, *_mean_and_deviation(mean, variance, eps, mean.shape, data.dtype)) if output_mean_var else out
    )


def _mean_and_deviation(mean: Value, variance: Value, eps: float, shape: Shape, dtype: DType) -> list[Value]:
    return [stop_gradient(cast(reshape(x, shape), dtype)) for x in (mean, e.sqrt(e.add(variance, eps)))]


@operator("InstanceNorm _npx_instance_norm", hidden=2, shapes=_per_position(1))
def instance_norm(data: Value, gamma: Value, beta: Value, *, eps: float = 1e-3) -> Value:
    check_axis("InstanceNorm", 2, data.shape)
    gain, offset = _along(data, 1, gamma=gamma, beta=beta)
    return norms.normalize(data, tuple(range(2, data.ndim)), gain, offset, eps)[0]


@operator(
    "GroupNorm _npx_group_norm",
    outputs=_with_statistics("std"),
    hidden=2,
    shapes=lambda a, shapes: dict.fromkeys(("gamma", "beta"), (a["num_groups"],)),
)
def group_norm(
    data: Value,
    gamma: Value,
    beta: Value,
    *,
    num_groups: int = 1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> Value | tuple[Value, ...]:
    """The gain and the offset are per group, not per channel."""
    if data.ndim < 2 or num_groups < 1 or data.shape[1] % num_groups:
        raise ShapeError(f"the channels of shape {data.shape} cannot form {num_groups} groups")
    grouped = reshape(data, (data.shape[0], num_groups, data.shape[1] // num_groups, *data.shape[2:]))
    gain, offset = _along(grouped, 1, gamma=gamma, beta=beta)
    out, mean, variance = norms.normalize(grouped, tuple(range(2, grouped.ndim)), gain, offset, eps)
    out = reshape(out, data.shape)
    return (
        (out, *_mean_and_deviation(mean, variance, eps, mean.shape[:2], data.dtype))
        if output_mean_var
        else out
    )


@operator("L2Normalization", hidden=1)
def l2_normalization(
    data: Value, *, eps: float = 1e-10, mode: Literal["channel", "instance", "spatial"] = "instance"
) -> Value:
    axes = (1,) if mode == "channel" else tuple(range(1 if mode == "instance" else 2, data.ndim))
    return e.div(data, e.sqrt(e.add(Sum(axes)(square(data)), eps)))


@operator("LRN", hidden=1)
def local_response_norm(
    data: Value, *, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2.0, nsize: int
) -> Value:
    check_axis("LRN", 1, data.shape)
    return norms.local_response_norm(data, nsize, knorm, alpha / max(nsize, 1), beta)
