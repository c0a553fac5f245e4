"""Adadelta."""

from tensorkiln.core.errors import ArgumentError
from tensorkiln.prims.steps import AdadeltaStep

from .optimizer import Group, Optimizer, Parameters, check_not_negative

_STATE = ("square_avg", "acc_delta", "step")


class Adadelta(Optimizer):
    """Scales each gradient by the ratio of recent changes to recent gradients, averaged at the rate `rho`."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0.0,
    ) -> None:
        defaults = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay}
        check_not_negative(self, **defaults)
        if rho > 1:
            raise ArgumentError(f"Adadelta: rho must be at most 1, not {rho}")
        super().__init__(params, defaults)

    def _create_state(self, param_group: Group) -> None:
        self._create_named_state(param_group, _STATE)

    def _updates(self, param_group: Group) -> None:
        self._advance(param_group, AdadeltaStep(), _STATE, param_group["rho"], param_group["eps"])
