"""Adam with decoupled weight decay."""

from tensorkiln.prims.steps import AdamStep, Step

from .adam import _MomentOptimizer
from .optimizer import Group, Parameters


class AdamW(_MomentOptimizer):
    """Adam, with a weight decay that bypasses the moving averages."""

    def __init__(
        self,
        params: Parameters,
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def _rule(self, param_group: Group) -> Step:
        return AdamStep(True)
