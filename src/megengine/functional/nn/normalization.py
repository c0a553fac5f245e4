"""Batch, layer, group, instance and local response normalisation."""

import math
from collections.abc import Sequence
from typing import Any

from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.core.shapes import check_axes, check_axis
from tensorkiln.core.values import Handle, Shape, Value
from tensorkiln.distributed.batch_norm import normalize_across
from tensorkiln.distributed.group import Group
from tensorkiln.ops import norms
from tensorkiln.prims.elementwise import maximum
from tensorkiln.prims.shape import reshape

from ...core.tensor.promotion import as_value
from ...distributed.group import WORLD, get_world_size, ranks_of
from ...tensor import Tensor, wrap
from ..layer_arguments import Lengths, choice, floating, whole_numbers, with_rank


def _batch_norm(
    op: str,
    x: Value,
    running: tuple[Tensor | None, Tensor | None],
    affine: tuple[Tensor | None, Tensor | None],
    training: bool,
    momentum: float,
    eps: float,
    eps_is_floor: bool = False,
    ranks: Group | None = None,
) -> Tensor:
    """In training, this updates the `running` mean and variance."""
    shape = x.shape
    if len(shape) < 2:
        raise ShapeError(f"{op}: the input must have a batch and a channel axis, but has shape {shape}")
    mean, variance, weight, bias = [
        None if tensor is None else norms.per_channel(op, name, as_value(tensor), shape)
        for name, tensor in zip(
            ("running_mean", "running_var", "weight", "bias"), running + affine, strict=True
        )
    ]
    if training:
        if ranks is None:
            out, mean, variance = norms.normalize(x, (0, *range(2, len(shape))), weight, bias, eps)
            count = shape[0] * math.prod(shape[2:])
            tracked, correction = variance, count / max(count - 1, 1)
        else:
            out, mean, variance, tracked = normalize_across(x, weight, bias, eps, ranks)
            correction = 1.0
        if correction and (running[0] is not None or running[1] is not None):
            targets = (
                Handle(mean) if running[0] is None else running[0],
                Handle(variance) if running[1] is None else running[1],
            )
            norms.track_statistics(targets, mean, tracked, momentum, correction)
        if not eps_is_floor:
            return wrap(out)
    if mean is None or variance is None:
        raise ArgumentError(f"{op}: running_mean and running_var must be given unless training=True")
    if eps_is_floor:
        variance, eps = maximum(variance, eps), 0.0
    return wrap(norms.standardize(x, mean, variance, weight, bias, eps))


def batch_norm(
    inp: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    training: bool = False,
    momentum: float = 0.9,
    eps: float = 1e-5,
    inplace: bool = True,
) -> Any:
    """Normalise each channel: by the batch's statistics in training, and otherwise by the running ones.

    Training keeps a share `momentum` of the running statistics and takes the rest from the batch.
    Unless `inplace`, they stay as they are, and the result is (output, new mean, new variance).
    """
    running = running_mean, running_var
    copied = training and not inplace and (running_mean is not None or running_var is not None)
    if copied:
        running = _copy(running_mean), _copy(running_var)
    out = _batch_norm(
        "batch_norm", floating(inp), running, (weight, bias), training, float(momentum), float(eps)
    )
    return (out, *running) if copied else out


def _copy(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else wrap(as_value(tensor))


def sync_batch_norm(
    inp: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.9,
    eps: float = 1e-5,
    eps_mode: str = "additive",
    group: Any = WORLD,
) -> Tensor:
    """`batch_norm` over the batches of all processes in `group`; with one process, the two are the same.

    With `eps_mode="max"`, `eps` is a lower bound of the variance instead of being added to it.
    """
    op = "sync_batch_norm"
    floor = choice(op, "eps_mode", eps_mode, ("additive", "max")) == "max"
    running, rate = (running_mean, running_var), momentum.item() if isinstance(momentum, Tensor) else momentum
    shared = training and get_world_size() > 1 and (group or WORLD).size > 1
    ranks = ranks_of(op, group or WORLD) if shared else None
    return _batch_norm(
        op, floating(inp), running, (weight, bias), training, float(rate), float(eps), floor, ranks
    )


def _affine(
    op: str, affine: bool, weight: Tensor | None, bias: Tensor | None
) -> tuple[Value | None, Value | None]:
    if not affine:
        return None, None
    if weight is None or bias is None:
        raise ArgumentError(f"{op}: weight and bias must be given if affine is True")
    return as_value(weight), as_value(bias)


def _over_axes(
    op: str, x: Value, axes: Shape, weight: Value | None, bias: Value | None, eps: float
) -> Tensor:
    """Normalise over `axes`, with parameters that have just those axes."""
    if weight is not None and bias is not None:
        lengths = tuple([x.shape[axis] for axis in axes])
        if not weight.shape == bias.shape == lengths:
            raise ShapeError(
                f"{op}: input {x.shape} needs a weight and bias of shape {lengths}, "
                f"not {weight.shape} and {bias.shape}"
            )
        aligned = tuple([x.shape[axis] if axis in axes else 1 for axis in range(axes[0], x.ndim)])
        weight, bias = reshape(weight, aligned), reshape(bias, aligned)
    return wrap(norms.normalize(x, axes, weight, bias, float(eps))[0])


def layer_norm(
    inp: Tensor,
    normalized_shape: Lengths,
    affine: bool,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise over the last axes, whose lengths are `normalized_shape`."""
    op, x = "layer_norm", floating(inp)
    lengths = whole_numbers(op, "normalized_shape", normalized_shape)
    if not lengths or x.shape[-len(lengths) :] != lengths:
        raise ShapeError(f"{op}: input {x.shape} does not end in normalized_shape {lengths}")
    return _over_axes(
        op, x, tuple(range(x.ndim - len(lengths), x.ndim)), *_affine(op, affine, weight, bias), eps
    )


def general_norm(
    inp: Tensor,
    normalized_axis: int | Sequence[int],
    affine: bool = True,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise over the rising axes `normalized_axis`. Weight and bias have just those axes."""
    op, x = "general_norm", floating(inp)
    axes = tuple(
        check_axis(op, axis, x.shape) for axis in whole_numbers(op, "normalized_axis", normalized_axis)
    )
    if not axes or axes != check_axes(op, axes, x.shape):
        raise ArgumentError(f"{op}: normalized_axis must list axes in rising order, not {normalized_axis}")
    return _over_axes(op, x, axes, *_affine(op, affine, weight, bias), eps)


def group_norm(
    inp: Tensor,
    num_groups: int,
    affine: bool,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each example over each of `num_groups` runs of channels."""
    op = "group_norm"
    parameters = _affine(op, affine, weight, bias)
    return wrap(norms.group_norm(op, floating(inp), int(num_groups), *parameters, float(eps)))


def instance_norm(
    inp: Tensor, affine: bool, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalise each channel of each example."""
    op, x = "instance_norm", floating(inp)
    if x.ndim < 3:
        raise ShapeError(
            f"{op}: the input must have batch, channel and spatial axes, but has shape {x.shape}"
        )
    return wrap(norms.group_norm(op, x, x.shape[1], *_affine(op, affine, weight, bias), float(eps)))


def local_response_norm(
    inp: Tensor, kernel_size: int = 5, k: float = 2.0, alpha: float = 1e-4, beta: float = 0.75
) -> Tensor:
    """`inp / (k + alpha * S) ** beta`, with S the sum of squares over `kernel_size` neighbouring channels."""
    x = with_rank("local_response_norm", floating(inp), 4)
    return wrap(norms.local_response_norm(x, int(kernel_size), float(k), float(alpha), float(beta)))
