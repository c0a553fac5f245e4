"""Layer-wise adaptive moments, for large batches."""

from tensorkiln.core.dtypes import float32
from tensorkiln.optim.updates import hyper_parameters, update
from tensorkiln.prims.pointwise import cast
from tensorkiln.prims.steps import LambStep, Step

from .adam import MOMENTS, _MomentOptimizer
from .optimizer import Group, Parameters


class LAMB(_MomentOptimizer):
    """AdamW with each step scaled to its parameter's norm: with weight decay, or if `always_adapt`."""

    def __init__(
        self,
        params: Parameters,
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        bias_correction: bool = True,
        weight_decay: float = 0.0,
        always_adapt: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)
        self.bias_correction = bias_correction
        self.always_adapt = always_adapt

    def _rule(self, param_group: Group) -> Step:
        return LambStep(
            bool(self.bias_correction), bool(self.always_adapt or param_group["weight_decay"] > 0)
        )


class LAMBFp16(LAMB):
    """`LAMB` for float16 parameters. It updates a float32 copy, so that small steps add up."""

    def _create_state(self, param_group: Group) -> None:
        super()._create_state(param_group)
        for param in param_group["params"]:
            if "param_fp32" not in self._state[param]:
                self._add_state(param, "param_fp32", param.detach().astype(float32))

    def _updates(self, param_group: Group) -> None:
        group, step = param_group, self._rule(param_group)
        settings = hyper_parameters(group["lr"], group["weight_decay"], *group["betas"], group["eps"])
        for param in group["params"]:
            if param.grad is not None:
                targets = [self._state[param][name] for name in ("param_fp32", *MOMENTS)]
                update(step, targets, param.grad.value, settings)
                param.value = cast(targets[0].value, param.value.dtype)
