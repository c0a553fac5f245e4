"""Experimental optimizers."""

from typing import Any

from tensorkiln.core.errors import ArgumentError

from .. import ndarray as nd
from ..ndarray import NDArray
from .base import Index, Optimizer, State

__all__ = ["GroupAdaGrad"]


@Optimizer.register
class GroupAdaGrad(Optimizer):
    """AdaGrad with one rate for each row of a matrix."""

    def __init__(self, eps: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps

    def create_state(self, index: Index, weight: NDArray) -> State:
        if weight.ndim != 2:
            raise ArgumentError(f"GroupAdaGrad updates matrices, not a weight of shape {weight.shape}")
        return nd.zeros((weight.shape[0], 1), weight.context, dtype=weight.dtype)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: State) -> None:
        settings = self._begin_step(index)
        if settings.pop("wd"):
            raise ArgumentError("GroupAdaGrad has no weight decay")
        nd.contrib.group_adagrad_update(
            weight, grad, state, epsilon=self.float_stable_eps, out=weight, **settings
        )
