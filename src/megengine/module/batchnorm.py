"""Batch normalisation layers."""

from typing import Any, ClassVar, TypeAlias

import numpy as np

from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.transforms.autocast import autocast, current_policy, raised

from ..distributed.group import WORLD, Group
from ..functional.nn import batch_norm, sync_batch_norm
from ..tensor import Tensor
from . import init
from .normalization import _AffineNorm

# Running mean, running variance, weight and bias.
_State: TypeAlias = tuple[Tensor | None, Tensor | None, Tensor | None, Tensor | None]


class _BatchNorm(_AffineNorm):
    """Normalises each channel: by the batch's statistics in training, and otherwise by their running average.

    With `freeze`, it always uses the running statistics, and its parameters get no gradient.
    """

    _ranks: ClassVar[tuple[int, ...]] = (2, 3, 4)
    freeze = False

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        track_running_stats: bool = True,
        freeze: bool = False,
        **kwargs: Any,
    ) -> None:
        shape = (1, num_features, 1, 1)
        super().__init__(shape, eps, affine, **kwargs)
        self.num_features = num_features
        self.momentum = momentum
        self.track_running_stats = self._track_running_stats_saved = track_running_stats
        self.freeze = freeze
        self.running_mean = Tensor(np.zeros(shape, np.float32)) if track_running_stats else None
        self.running_var = Tensor(np.ones(shape, np.float32)) if track_running_stats else None
        self._check_statistics()

    def reset_running_stats(self) -> None:
        """Start again from mean 0 and variance 1."""
        if self.track_running_stats and self.running_mean is not None and self.running_var is not None:
            init.zeros_(self.running_mean)
            init.ones_(self.running_var)

    def reset_parameters(self) -> None:
        """Reset the running statistics, the weight and the bias."""
        self.reset_running_stats()
        super().reset_parameters()

    def _check_statistics(self) -> None:
        if self.running_mean is None and (self.freeze or self.track_running_stats):
            raise ArgumentError(
                f"{type(self).__name__}: to freeze or to track statistics, "
                "the layer must be created with track_running_stats=True"
            )

    def _check_input_ndim(self, inp: Tensor) -> None:
        if inp.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ShapeError(
                f"{type(self).__name__}: the input must have {ranks} axes, but has shape {inp.shape}"
            )

    def forward(self, inp: Tensor) -> Tensor:
        self._check_input_ndim(inp)
        self._check_statistics()
        weight: Tensor | None = self.weight
        bias: Tensor | None = self.bias
        if self.freeze:
            weight, bias = (None if tensor is None else tensor.detach() for tensor in (weight, bias))
        tracked = self.freeze or self.track_running_stats
        running = (self.running_mean, self.running_var) if tracked else (None, None)
        training = not self.freeze and (self.training or not tracked)
        if self.freeze and current_policy() is not None:
            # MegEngine computes a frozen norm by plain arithmetic with its float32 parameters.
            wide = Tensor.wrap(raised(inp.value))
            with autocast(None):
                return _BatchNorm.forward(self, wide)
        return self._normalize(inp, (*running, weight, bias), training)

    def _normalize(self, inp: Tensor, state: _State, training: bool) -> Tensor:
        out: Tensor = batch_norm(inp, *state, training=training, momentum=self.momentum, eps=self.eps)
        return out

    def _module_info_string(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, affine={self.affine}, "
            f"track_running_stats={self.track_running_stats}"
        )


class BatchNorm1d(_BatchNorm):
    """Batch normalisation of (batch, channels) or (batch, channels, length)."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Batch normalisation of (batch, channels, height, width)."""

    _ranks = (4,)


class SyncBatchNorm(_BatchNorm):
    """Batch normalisation over the batches of all processes in `group`; with one process, the plain kind."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        track_running_stats: bool = True,
        freeze: bool = False,
        group: Group = WORLD,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, freeze, **kwargs)
        self.group = group

    def _normalize(self, inp: Tensor, state: _State, training: bool) -> Tensor:
        return sync_batch_norm(inp, *state, training, self.momentum, self.eps, group=self.group)
