"""Adagrad."""

from tensorkiln.prims.steps import AdagradStep

from .optimizer import Group, Optimizer, Parameters, check_not_negative

_STATE = ("square_avg", "step")


class Adagrad(Optimizer):
    """Divides each gradient by the root of the sum of its squares so far."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 0.01,
        lr_decay: float = 0.0,
        eps: float = 1e-10,
        weight_decay: float = 0.0,
    ) -> None:
        defaults = {"lr": lr, "lr_decay": lr_decay, "eps": eps, "weight_decay": weight_decay}
        check_not_negative(self, **defaults)
        super().__init__(params, defaults)

    def _create_state(self, param_group: Group) -> None:
        self._create_named_state(param_group, _STATE)

    def _updates(self, param_group: Group) -> None:
        self._advance(param_group, AdagradStep(), _STATE, param_group["lr_decay"], param_group["eps"])
