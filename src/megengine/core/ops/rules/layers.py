"""Convolution, pooling, norms and the LAMB update."""

import math
from collections.abc import Callable
from typing import Any

from tensorkiln.core.dtypes import float32, uint8
from tensorkiln.core.errors import ArgumentError
from tensorkiln.ops import norms
from tensorkiln.optim.updates import hyper_parameters, update
from tensorkiln.prims.steps import LambStep

from .... import functional as F
from ....tensor import Tensor, wrap
from ..._imperative_rt import ops
from .table import RULES, require, rule

_STATISTICS_AXES = {"DIM_11HW": (0, 1), "DIM_1CHW": (0,), "DIM_1C11": (0, 2, 3), "DIM_111C": (0, 1, 2)}


def in_layout(op: Any, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a function of channels-first images to `x`, which is in the operator's `format`."""
    require(op, format=("NCHW", "NHWC", "NCDHW", "NDHWC"))
    if op.format.name.startswith("NC"):
        return function(x)
    last = x.ndim - 1
    return function(x.transpose(0, last, *range(1, last))).transpose(0, *range(2, last + 1), 1)


def _per_axis(op: Any, name: str, axes: str = "hw") -> tuple[int, ...]:
    return tuple(getattr(op, f"{name}_{axis}") for axis in axes)


def _geometry(op: Any, axes: str = "hw") -> dict[str, Any]:
    names = {"stride": "stride", "padding": "pad", "dilation": "dilate"}
    return {ours: _per_axis(op, theirs, axes) for ours, theirs in names.items()}


def _groups(op: Any, weight: Tensor) -> int:
    return len(weight) if op.sparse == "GROUP" else 1


@rule(ops.Convolution, ops.Convolution3D)
def _convolution(op: Any, x: Tensor, weight: Tensor) -> Tensor:
    axes, convolve = ("hw", F.conv2d) if isinstance(op, ops.Convolution) else ("dhw", F.conv3d)
    if op.format.name.endswith("WC"):
        leading = weight.ndim - len(axes) - 1
        weight = weight.transpose(*range(leading), weight.ndim - 1, *range(leading, weight.ndim - 1))
    if op.mode == "CONVOLUTION":
        weight = weight[(..., *[slice(None, None, -1)] * len(axes))]
    options = {"groups": _groups(op, weight), **_geometry(op, axes)}
    return in_layout(op, lambda images: convolve(images, weight, **options), x)


@rule(ops.GroupLocal, ops.DeformableConv, ops.RegionRestrictedConvolution)
def _varying_convolution(op: Any, x: Tensor, weight: Tensor, *maps: Tensor) -> Tensor:
    require(op, format=("NCHW",), mode=("CROSS_CORRELATION",))
    if isinstance(op, ops.GroupLocal):
        return F.local_conv2d(x, weight, **_geometry(op))
    first, second = maps
    convolve = F.deformable_conv2d if isinstance(op, ops.DeformableConv) else F.region_restricted_conv
    return convolve(x, weight, first, second, groups=_groups(op, weight), **_geometry(op))


@rule(ops.Pooling)
def _pooling(op: ops.Pooling, x: Tensor) -> Tensor:
    window, stride, padding = (_per_axis(op, name) for name in ("window", "stride", "pad"))
    if op.mode == "MAX":
        return in_layout(op, lambda images: F.max_pool2d(images, window, stride, padding), x)
    return in_layout(
        op, lambda images: F.avg_pool2d(images, window, stride, padding, op.mode.name.lower()), x
    )


@rule(ops.AdaptivePooling)
def _adaptive_pooling(op: ops.AdaptivePooling, x: Tensor, size: Tensor | None = None) -> Tensor:
    pool = F.adaptive_max_pool2d if op.mode == "MAX" else F.adaptive_avg_pool2d
    return in_layout(op, lambda images: pool(images, tuple(op.shape if size is None else size.tolist())), x)


RULES.update(
    {
        ops.Images2Neibs: lambda op, x: F.sliding_window(x, _per_axis(op, "window"), **_geometry(op)),
        ops.SlidingWindowTranspose: lambda op, x: F.sliding_window_transpose(
            x, _per_axis(op, "out"), _per_axis(op, "window"), **_geometry(op)
        ),
        ops.LRN: lambda op, x: F.local_response_norm(x, op.n, op.k, op.alpha, op.beta),
    }
)


@rule(ops.BatchNorm)
def _batch_norm(op: ops.BatchNorm, x: Tensor, weight: Tensor, bias: Tensor, *running: Tensor) -> list[Tensor]:
    """Any new running statistics, the mean, the inverse deviation, a spare, and the result."""
    require(op, scale=(1,), bias=(0,))
    axes, updated = _STATISTICS_AXES[op.param_dim.name], list(map(F.copy, running))
    if op.fwd_mode == "TRAINING":
        out, mean, variance = norms.normalize(x.value, axes, weight.value, bias.value, op.epsilon)
        if updated:
            count = math.prod(x.value.shape[axis] for axis in axes)
            correction = count / max(count - 1, 1)
            norms.track_statistics((updated[0], updated[1]), mean, variance, 1 - op.avg_factor, correction)
    elif len(running) == 2:
        mean, variance = (part.value for part in running)
        out = norms.standardize(x.value, mean, variance, weight.value, bias.value, op.epsilon)
    else:
        raise ArgumentError("BatchNorm: inference needs a running mean and a running variance")
    statistics = wrap(mean).detach(), (wrap(variance).detach() + op.epsilon) ** -0.5
    return [*updated, *statistics, F.zeros(0, dtype=uint8), wrap(out)]


def _with_statistics(out: Tensor, x: Tensor, axes: Any, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """A norm's result, mean and inverse deviation."""
    wide = x.detach().astype(float32)
    return out, F.mean(wide, axes), (F.var(wide, axes) + eps) ** -0.5


@rule(ops.LayerNorm, ops.GeneralNorm)
def _layer_norm(op: Any, x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None) -> Any:
    trailing = isinstance(op, ops.LayerNorm)
    axes = tuple(range(x.ndim - op.normalized_dim, x.ndim) if trailing else range(op.axis_start, op.axis_end))
    return _with_statistics(F.general_norm(x, axes, op.affine, weight, bias, op.eps), x, axes, op.eps)


@rule(ops.GroupNorm, ops.InstanceNorm)
def _group_norm(
    op: ops.GroupNorm, x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None
) -> Any:
    require(op, format=("NCHW",))
    groups = op.group if type(op) is ops.GroupNorm else x.value.shape[1]
    out = F.group_norm(x, groups, op.affine, weight, bias, op.eps)
    return _with_statistics(out, x.reshape(len(x), groups, -1), 2, op.eps)


@rule(ops.LAMBUpdate)
def _lamb(op: ops.LAMBUpdate, mean: Tensor, square: Tensor, weight: Tensor, grad: Tensor) -> list[Tensor]:
    state = [weight.detach(), mean.detach(), square.detach(), Tensor(op.step - 1, float32)]
    step = LambStep(bool(op.bias_correction), bool(op.always_adapt or op.weight_decay > 0))
    update(step, state, grad.value, hyper_parameters(op.lr, op.weight_decay, op.beta_1, op.beta_2, op.eps))
    return [state[1], state[2], state[0]]
