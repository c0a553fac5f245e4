"""Stochastic gradient descent."""

from tensorkiln.core.errors import ArgumentError
from tensorkiln.prims.steps import MomentumStep, SgdStep

from .optimizer import Group, Optimizer, Parameters, check_not_negative

_STATE = ("momentum_buffer",)


class SGD(Optimizer):
    """Gradient descent, with plain or Nesterov momentum."""

    def __init__(
        self,
        params: Parameters,
        lr: float,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
    ) -> None:
        defaults = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        check_not_negative(self, **defaults)
        if nesterov and not momentum:
            raise ArgumentError("SGD: nesterov=True needs a momentum above 0")
        super().__init__(params, defaults)
        self.nesterov = nesterov

    def _create_state(self, param_group: Group) -> None:
        if param_group["momentum"]:
            self._create_named_state(param_group, _STATE)

    def _updates(self, param_group: Group) -> None:
        if momentum := param_group["momentum"]:
            self._advance(param_group, MomentumStep(bool(self.nesterov)), _STATE, momentum)
        else:
            self._advance(param_group, SgdStep(), ())
