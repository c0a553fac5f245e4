"""Normalization layers."""

from typing import Any

import numpy as np

from .._classic import classic
from ..block import HybridBlock
from ..parameter import Parameter


class _Norm(HybridBlock):
    """A layer that scales by `gamma` and shifts by `beta`, each of which may be fixed."""

    _kwargs: dict[str, Any]

    def _vector(self, name: str, length: int, init: Any, learnt: bool, **options: Any) -> Parameter:
        request = "write" if learnt else "null"
        return self.params.get(
            name, grad_req=request, shape=(length,), init=init, allow_deferred_init=True, **options
        )

    def _affine(self, length: int, scale: bool, center: bool, gamma_init: Any, beta_init: Any) -> None:
        self.gamma = self._vector("gamma", length, gamma_init, scale)
        self.beta = self._vector("beta", length, beta_init, center)

    def _shown(self) -> dict[str, Any]:
        return {**self._kwargs, "in_channels": self.gamma.shape[0]}

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self._shown().items())})"
        )


class BatchNorm(_Norm):
    """Normalizes each channel by the batch's statistics in training, and by their running means otherwise."""

    def __init__(
        self, axis: int = 1, momentum: float = 0.9, epsilon: float = 1e-5, center: bool = True,
        scale: bool = True, use_global_stats: bool = False, beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones", running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones", in_channels: int = 0, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(**kwargs)
        self._kwargs = {
            "axis": axis, "eps": epsilon, "momentum": momentum, "fix_gamma": not scale,
            "use_global_stats": use_global_stats,
        }  # fmt: skip
        if in_channels:
            self.in_channels = in_channels
        self.gamma = self._vector("gamma", in_channels, gamma_initializer, scale, differentiable=scale)
        self.beta = self._vector("beta", in_channels, beta_initializer, center, differentiable=center)
        self.running_mean, self.running_var = (
            self._vector(name, in_channels, init, False, differentiable=False)
            for name, init in (
                ("running_mean", running_mean_initializer),
                ("running_var", running_variance_initializer),
            )
        )

    def cast(self, dtype: Any) -> None:
        super().cast("float32" if np.dtype(dtype) == np.float16 else dtype)

    def _operator(self, F: Any) -> Any:
        return F.BatchNorm

    @classic
    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        return self._operator(F)(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)

    def _shown(self) -> dict[str, Any]:
        return {**self._kwargs, "in_channels": self.gamma.shape[0] or None}


class BatchNormReLU(BatchNorm):
    """`BatchNorm` followed by a rectifier."""

    def _operator(self, F: Any) -> Any:
        return F.contrib.BatchNormWithReLU


class InstanceNorm(_Norm):
    """Normalizes each channel of each example."""

    def __init__(
        self, axis: int = 1, epsilon: float = 1e-5, center: bool = True, scale: bool = False,
        beta_initializer: Any = "zeros", gamma_initializer: Any = "ones", in_channels: int = 0, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(**kwargs)
        self._kwargs = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self._axis, self._epsilon = axis, epsilon
        self._affine(in_channels, scale, center, gamma_initializer, beta_initializer)

    @classic
    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        if self._axis == 1:
            return F.InstanceNorm(x, gamma, beta, name="fwd", eps=self._epsilon)
        y = F.InstanceNorm(F.swapaxes(x, 1, self._axis), gamma, beta, name="fwd", eps=self._epsilon)
        return F.swapaxes(y, 1, self._axis)


class LayerNorm(_Norm):
    """Normalizes along one axis."""

    def __init__(
        self, axis: int = -1, epsilon: float = 1e-5, center: bool = True, scale: bool = True,
        beta_initializer: Any = "zeros", gamma_initializer: Any = "ones", in_channels: int = 0,
        prefix: str | None = None, params: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(prefix=prefix, params=params)
        self._kwargs = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self._axis, self._epsilon, self._center, self._scale = axis, epsilon, center, scale
        self._affine(in_channels, scale, center, gamma_initializer, beta_initializer)

    @classic
    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.LayerNorm(data, gamma=gamma, beta=beta, axis=self._axis, eps=self._epsilon)


class GroupNorm(_Norm):
    """Normalizes each group of channels of each example, with one `gamma` and `beta` for each group."""

    def __init__(
        self, num_groups: int = 1, epsilon: float = 1e-5, center: bool = True, scale: bool = True,
        beta_initializer: Any = "zeros", gamma_initializer: Any = "ones", prefix: str | None = None,
        params: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(prefix=prefix, params=params)
        self._kwargs = {"eps": epsilon, "num_groups": num_groups, "center": center, "scale": scale}
        self._num_groups, self._epsilon = num_groups, epsilon
        self._affine(num_groups, scale, center, gamma_initializer, beta_initializer)

    @classic
    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.GroupNorm(data, gamma=gamma, beta=beta, num_groups=self._num_groups, eps=self._epsilon)

    def _shown(self) -> dict[str, Any]:
        return self._kwargs
