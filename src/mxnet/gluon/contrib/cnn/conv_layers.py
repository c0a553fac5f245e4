"""Convolutions that learn where to sample."""

import math
from typing import Any

from tensorkiln.core.errors import ArgumentError

from ..._classic import classic
from ...block import HybridBlock
from ...nn import Activation
from ...nn.conv_layers import Sizes, per_axis, window_settings

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution"]


class DeformableConvolution(HybridBlock):
    """A convolution whose taps are moved by offsets, which an ordinary convolution of the input predicts."""

    _operator, _values_per_tap = "DeformableConvolution", 2

    def __init__(
        self, channels: int, kernel_size: Sizes = (1, 1), strides: Sizes = (1, 1), padding: Sizes = (0, 0),
        dilation: Sizes = (1, 1), groups: int = 1, num_deformable_group: int = 1, layout: str = "NCHW",
        use_bias: bool = True, in_channels: int = 0, activation: str | None = None,
        weight_initializer: Any = None, bias_initializer: Any = "zeros",
        offset_weight_initializer: Any = "zeros", offset_bias_initializer: Any = "zeros",
        offset_use_bias: bool = True, op_name: str | None = None, adj: Any = None, prefix: str | None = None,
        params: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(prefix=prefix, params=params)
        if layout != "NCHW" or adj is not None or op_name not in (None, self._operator):
            raise ArgumentError(f"{type(self).__name__} needs layout NCHW, no adj, and its own op_name")
        kernel = per_axis(kernel_size, 2)
        self._taps = math.prod(kernel) * num_deformable_group
        offsets = self._taps * self._values_per_tap
        window = window_settings(kernel, strides, padding, layout) | {
            "dilate": per_axis(dilation, 2),
            "num_group": groups,
        }
        self._kwargs_offset = window | {"num_filter": offsets, "no_bias": not offset_use_bias}
        self._kwargs_deformable_conv = window | {
            "num_filter": channels, "no_bias": not use_bias, "num_deformable_group": num_deformable_group,
        }  # fmt: skip
        for name, shape, init, wanted in (
            ("offset_weight", (offsets, in_channels // groups, *kernel), offset_weight_initializer, True),
            ("offset_bias", (offsets,), offset_bias_initializer, offset_use_bias),
            ("deformable_conv_weight", (channels, in_channels // groups, *kernel), weight_initializer, True),
            ("deformable_conv_bias", (channels,), bias_initializer, use_bias),
        ):
            setattr(
                self,
                name,
                self.params.get(name, shape=shape, init=init, allow_deferred_init=True) if wanted else None,
            )
        with self.name_scope():
            self.act = None if activation is None else Activation(activation, prefix=activation + "_")

    def _alias(self) -> str:
        return "deformable_conv"

    def _sampling(self, F: Any, predicted: Any) -> dict[str, Any]:
        return {"offset": predicted}

    @classic
    def hybrid_forward(
        self, F: Any, x: Any, offset_weight: Any, deformable_conv_weight: Any, offset_bias: Any = None,
        deformable_conv_bias: Any = None,
    ) -> Any:  # fmt: skip
        sampling = self._sampling(F, F.Convolution(x, offset_weight, offset_bias, **self._kwargs_offset))
        y = getattr(F.contrib, self._operator)(
            data=x, weight=deformable_conv_weight, bias=deformable_conv_bias, name="fwd", **sampling,
            **self._kwargs_deformable_conv,
        )  # fmt: skip
        return y if self.act is None else self.act(y)


class ModulatedDeformableConvolution(DeformableConvolution):
    """A deformable convolution that also predicts a weight from 0 to 2 for each tap."""

    _operator, _values_per_tap = "ModulatedDeformableConvolution", 3

    def _alias(self) -> str:
        return "modulated_deformable_conv"

    def _sampling(self, F: Any, predicted: Any) -> dict[str, Any]:
        offset = F.slice_axis(predicted, axis=1, begin=0, end=2 * self._taps)
        return {
            "offset": offset,
            "mask": 2 * F.sigmoid(F.slice_axis(predicted, axis=1, begin=2 * self._taps, end=None)),
        }
