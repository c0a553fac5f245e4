"""Adam, and what its variants share."""

from abc import abstractmethod

from tensorkiln.core.errors import ArgumentError
from tensorkiln.prims.steps import AdamStep, Step

from .optimizer import Group, Optimizer, Parameters, check_not_negative

MOMENTS = ("exp_avg", "exp_avg_sq", "step")


class _MomentOptimizer(Optimizer):
    """Keeps moving averages of the gradient and of its square, at the rates `betas`."""

    def __init__(
        self,
        params: Parameters,
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        check_not_negative(self, lr=lr, weight_decay=weight_decay)
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ArgumentError(f"{type(self).__name__}: betas must be two numbers in [0, 1), not {betas}")
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "betas": betas, "eps": eps})

    @abstractmethod
    def _rule(self, param_group: Group) -> Step:
        """The step for this group."""

    def _create_state(self, param_group: Group) -> None:
        self._create_named_state(param_group, MOMENTS)

    def _updates(self, param_group: Group) -> None:
        self._advance(
            param_group, self._rule(param_group), MOMENTS, *param_group["betas"], param_group["eps"]
        )


class Adam(_MomentOptimizer):
    """Adam. Weight decay is added to the gradient."""

    def _rule(self, param_group: Group) -> Step:
        return AdamStep(False)
