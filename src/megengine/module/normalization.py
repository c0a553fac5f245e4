"""Normalisation layers that keep no statistics."""

from collections.abc import Sequence
from typing import Any

from tensorkiln.core.errors import ArgumentError

from ..functional.layer_arguments import Lengths, whole_numbers
from ..functional.nn import general_norm, group_norm, instance_norm, layer_norm
from ..tensor import Tensor
from . import init
from .module import Module


class _AffineNorm(Module):
    """A norm that, if `affine`, ends with a learnt weight and bias of the given shape."""

    _flattens_state = True

    def __init__(self, shape: Sequence[int], eps: float, affine: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.eps = eps
        self.affine = affine
        self.weight = init.new_parameter(shape, 1) if affine else None
        self.bias = init.new_parameter(shape) if affine else None

    def reset_parameters(self) -> None:
        """Set the weight to ones and the bias to zeros."""
        if self.weight is not None and self.bias is not None:
            init.ones_(self.weight)
            init.zeros_(self.bias)

    def _module_info_string(self) -> str:
        return f"eps={self.eps}, affine={self.affine}"


class GroupNorm(_AffineNorm):
    """Normalises each example over each of `num_groups` runs of channels."""

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True, **kwargs: Any
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ArgumentError(f"GroupNorm: {num_channels} channels cannot form {num_groups} groups")
        super().__init__((num_channels,), eps, affine, **kwargs)
        self.num_groups = num_groups
        self.num_channels = num_channels
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return group_norm(x, self.num_groups, self.affine, self.weight, self.bias, self.eps)

    def _module_info_string(self) -> str:
        return f"groups={self.num_groups}, channels={self.num_channels}, {super()._module_info_string()}"


class InstanceNorm(_AffineNorm):
    """Normalises each channel of each example."""

    def __init__(self, num_channels: int, eps: float = 1e-5, affine: bool = True, **kwargs: Any) -> None:
        super().__init__((num_channels,), eps, affine, **kwargs)
        self.num_channels = num_channels
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return instance_norm(x, self.affine, self.weight, self.bias, self.eps)

    def _module_info_string(self) -> str:
        return f"channels={self.num_channels}, {super()._module_info_string()}"


class LayerNorm(_AffineNorm):
    """Normalises over the last axes, whose lengths are `normalized_shape`."""

    def __init__(
        self, normalized_shape: Lengths, eps: float = 1e-5, affine: bool = True, **kwargs: Any
    ) -> None:
        shape = whole_numbers("LayerNorm", "normalized_shape", normalized_shape)
        super().__init__(shape, eps, affine, **kwargs)
        self.normalized_shape = shape
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return layer_norm(x, self.normalized_shape, self.affine, self.weight, self.bias, self.eps)

    def _module_info_string(self) -> str:
        return f"normalized_shape={self.normalized_shape}, {super()._module_info_string()}"


class GeneralNorm(_AffineNorm):
    """Normalises over the axes `normalized_axis`, whose lengths are `normalized_shape`."""

    _flattens_state = False

    def __init__(
        self,
        normalized_shape: Lengths | None = None,
        normalized_axis: int | Sequence[int] = 0,
        eps: float = 1e-5,
        affine: bool = True,
        **kwargs: Any,
    ) -> None:
        op = "GeneralNorm"
        shape = None if normalized_shape is None else whole_numbers(op, "normalized_shape", normalized_shape)
        axes = [normalized_axis] if isinstance(normalized_axis, int) else normalized_axis
        if affine and (shape is None or len(shape) != len(axes)):
            raise ArgumentError(
                f"{op}: with affine=True, normalized_shape needs a length for each of axes {axes}"
            )
        super().__init__(shape or (), eps, affine, **kwargs)
        self.normalized_shape = shape
        self.normalized_axis = axes
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return general_norm(x, self.normalized_axis, self.affine, self.weight, self.bias, self.eps)

    def _module_info_string(self) -> str:
        return (
            f"normalized_shape={self.normalized_shape}, normalized_axis={self.normalized_axis}, "
            f"{super()._module_info_string()}"
        )
