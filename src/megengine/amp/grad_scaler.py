"""Loss scaling, which keeps small gradients from vanishing in float16."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tensorkiln.core import dtypes, host_state
from tensorkiln.core.errors import ArgumentError, DTypeError
from tensorkiln.core.values import Value
from tensorkiln.optim import loss_scaling
from tensorkiln.prims.broadcast import broadcast_to
from tensorkiln.prims.pointwise import cast

from ..autodiff import GradManager
from ..core.tensor.promotion import as_value
from ..tensor import Tensor, wrap

__all__ = ["GradScaler"]

_STATE = ("scale_factor", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")


class GradScaler:
    """Runs `backward` on a scaled loss, and divides the gradients by the scale afterwards.

    If any gradient overflows, all become None, so that the optimizer skips the step, and the scale is
    multiplied by `backoff_factor`. After `growth_interval` good steps in a row it is multiplied by
    `growth_factor`. With `growth_interval=0` the scale is constant, and gradients are not checked.
    """

    def __init__(
        self,
        init_scale: float = 2.0**4,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
    ) -> None:
        self.scale_factor = _positive("init_scale", init_scale)
        self.growth_factor = _positive("growth_factor", growth_factor)
        self.backoff_factor = _positive("backoff_factor", backoff_factor)
        if growth_interval < 0:
            raise ArgumentError(f"GradScaler: growth_interval must not be negative, but is {growth_interval}")
        self.growth_interval = growth_interval
        self._growth_tracker = 0
        self._found_non_finite = False

    def _factors(self) -> list[Value]:
        return [np.array(self.scale_factor, np.float32), np.array(1 / self.scale_factor, np.float32)]

    def backward(
        self,
        gm: GradManager,
        y: Tensor | Sequence[Tensor] | None = None,
        dy: Any = None,
        *,
        unscale_grad: bool = True,
        update_scale: bool | str = "if_unscale_grad",
    ) -> None:
        """`gm.backward(y, dy)` with scaling, then `unscale` and `update` unless they are turned off.

        To accumulate gradients, pass `unscale_grad=False` in all but the last call.
        """
        ys: list[Any] = [] if y is None else list(y) if isinstance(y, list | tuple) else [y]
        dys = [None] * len(ys) if dy is None else list(dy) if isinstance(dy, list | tuple) else [dy]
        if len(dys) != len(ys):
            raise ArgumentError(f"GradScaler.backward: {len(dys)} gradients were given for {len(ys)} tensors")
        scale, _ = host_state.fetch_setting(self._factors)
        gm.backward(ys, [_seed(out, grad, scale) for out, grad in zip(ys, dys, strict=True)])
        if unscale_grad:
            self._unscale(gm.attached_tensors())
        if update_scale and (unscale_grad or update_scale != "if_unscale_grad"):
            self.update()

    def unscale(self, grad_tensors: Iterable[Tensor | None]) -> Self:
        """Divide the `.grad` of each of these tensors by the scale, or drop them all if one is not finite."""
        tensors = [tensor for tensor in grad_tensors if tensor is not None]
        if self.growth_interval and all(tensor.grad is None for tensor in tensors):
            raise ArgumentError(
                "GradScaler.unscale: no tensor has a .grad; pass the parameters, not their gradients"
            )
        self._unscale(tensors)
        return self

    def _unscale(self, tensors: Sequence[Tensor]) -> None:
        owners = [tensor for tensor in tensors if tensor.grad is not None]
        grads = [tensor.grad for tensor in owners if tensor.grad is not None]
        loss_scaling.rescale(grads, host_state.fetch_setting(self._factors)[1])
        if self.growth_interval:
            # Whether the optimizer steps is decided in Python, so no replay may skip this code.
            host_state.needs_python()
            if not loss_scaling.all_finite([grad.value for grad in grads]):
                self._found_non_finite = True
                for tensor in owners:
                    tensor.grad = None

    def update(self, new_scale: float | None = None) -> None:
        """Adjust the scale by what `unscale` has found since the last update, or set it to `new_scale`."""
        if new_scale is not None:
            self.scale_factor = _positive("new_scale", new_scale)
        elif self._found_non_finite:
            self.scale_factor = max(self.scale_factor * self.backoff_factor, loss_scaling.SMALLEST_SCALE)
            self._growth_tracker = 0
        elif self.growth_interval:
            self._growth_tracker += 1
            if self._growth_tracker >= self.growth_interval:
                self.scale_factor *= self.growth_factor
                self._growth_tracker = 0
        self._found_non_finite = False

    def state_dict(self) -> dict[str, Any]:
        """The settings and the progress, for a checkpoint."""
        return {name: getattr(self, name) for name in _STATE}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        vars(self).update({name: state[name] for name in _STATE})


def _positive(name: str, number: float) -> float:
    if not 0 < float(number) < math.inf:
        raise ArgumentError(f"GradScaler: {name} must be positive and finite, not {number}")
    return float(number)


def _seed(out: Tensor, grad: Any, scale: Value) -> Tensor:
    if not isinstance(out, Tensor):
        raise DTypeError(f"GradScaler.backward: expected tensors, not {type(out).__name__}")
    if grad is None:
        return wrap(broadcast_to(cast(scale, out.value.dtype), out.shape))
    return wrap(loss_scaling.scaled(as_value(grad, dtypes.float32), scale))
