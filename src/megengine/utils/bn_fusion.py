"""Joining a convolution or linear layer with the batch norm and ReLU that follow it."""

import copy
from typing import Any

from tensorkiln.core.errors import ArgumentError, DTypeError

from .. import module as M
from ..functional import sqrt, zeros
from ..module.batchnorm import _BatchNorm
from ..tensor import Parameter, Tensor

# For each layer: its attribute in a joint module, and its classes with ReLU, with a norm, and with both.
_JOINED: dict[type[M.Module], tuple[str, type[M.Module], type[M.Module], type[M.Module]]] = {
    M.Conv2d: ("conv", M.ConvRelu2d, M.ConvBn2d, M.ConvBnRelu2d),
    M.ConvTranspose2d: (
        "conv_transpose2d",
        M.ConvTransposeRelu2d,
        M.ConvTransposeBn2d,
        M.ConvTransposeBnRelu2d,
    ),
    M.Linear: ("linear", M.LinearRelu, M.LinearBn1d, M.LinearBnRelu1d),
}


def fold_weight_bias(
    weight: Tensor,
    bias: Tensor | None,
    gamma: Tensor | None,
    beta: Tensor | None,
    bn_mean: Tensor | None,
    bn_var: Tensor | None,
    eps: float = 1e-5,
    transpose: bool = False,
) -> tuple[Tensor, Tensor]:
    """The weight and bias of one layer that does the work of a layer and a batch norm in evaluation.

    `weight` belongs to a linear layer or a 2-D convolution, which is a transposed one if `transpose`.
    """
    shape = weight.value.shape
    if len(shape) not in (2, 4, 5):
        raise ArgumentError(
            f"fold_weight_bias: shape {shape} is not that of a linear or 2-D convolution weight"
        )
    grouped = len(shape) == 5
    output_axis = grouped + bool(transpose and len(shape) > 2)
    spread = [n if axis == output_axis or (grouped and axis == 0) else 1 for axis, n in enumerate(shape)]
    channels = shape[output_axis] * (shape[0] if grouped else 1)

    def vector(given: Tensor | None, default: float) -> Tensor:
        return zeros(channels) + default if given is None else given.reshape(channels)

    scale = vector(gamma, 1) / sqrt(vector(bn_var, 1) + eps)
    shift = vector(beta, 0) + (vector(bias, 0) - vector(bn_mean, 0)) * scale
    return weight * scale.reshape(spread), shift if len(shape) == 2 else shift.reshape(1, channels, 1, 1)


def _fuse(layer: Any, bn: _BatchNorm | None, relu: M.ReLU | None) -> M.Module:
    if type(layer) not in _JOINED:
        raise DTypeError(f"only Conv2d, ConvTranspose2d and Linear can be fused, not {type(layer).__name__}")
    attribute, with_relu, with_norm, with_both = _JOINED[type(layer)]
    layer = copy.deepcopy(layer)
    if bn is not None:
        if bn.training != layer.training:
            raise ArgumentError("a layer and its batch norm must both be in training, or both in evaluation")
        if layer.training:
            joint: Any = with_norm if relu is None else with_both
            if isinstance(layer, M.Linear):
                fused: M.Module = joint(layer.in_features, layer.out_features, layer.bias is not None)
            else:
                fused = joint(1, 1, 1)
            setattr(fused, attribute, layer)
            fused.bn = copy.deepcopy(bn)
            return fused
        if bn.running_mean is None:
            raise ArgumentError("a batch norm without running statistics cannot be folded")
        statistics = bn.weight, bn.bias, bn.running_mean, bn.running_var
        folded = fold_weight_bias(
            layer.weight, layer.bias, *statistics, bn.eps, type(layer) is M.ConvTranspose2d
        )
        layer.weight, layer.bias = map(Parameter, folded)
    if relu is not None:
        # These subclasses differ only in `forward`.
        layer.__class__ = with_relu
    return layer  # type: ignore[no-any-return]


def fuse_conv_bn_relu_module(
    conv: M.Conv2d | M.ConvTranspose2d, bn: M.BatchNorm2d | None, relu: M.ReLU | None
) -> M.Module:
    """One new module that does the work of these. In evaluation, the norm is folded into the weights."""
    return _fuse(conv, bn, relu)


def fuse_linear_bn_relu_module(linear: M.Linear, bn: M.BatchNorm1d | None, relu: M.ReLU | None) -> M.Module:
    """Like `fuse_conv_bn_relu_module`, for a linear layer."""
    return _fuse(linear, bn, relu)
