"""The optimizers, at the path by which saved states name them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import ndarray as nd
from ..ndarray import NDArray
from .base import Index, Optimizer, State, Updater

__all__ = [
    "DCASGD", "FTML", "LAMB", "LARS", "LBSGD", "NAG", "SGD", "SGLD", "AdaDelta", "AdaGrad", "Adam", "Adamax",
    "Ftrl", "NDabs", "Nadam", "Optimizer", "RMSProp", "Signum", "Test", "Updater", "ccSGD", "create",
    "get_updater", "register",
]  # fmt: skip

register = Optimizer.register
create = Optimizer.create_optimizer
NDabs = nd.abs


def get_updater(optimizer: Optimizer) -> Updater:
    """A function of index, gradient and weight that applies `optimizer`."""
    return Updater(optimizer)


def _zeros(weight: NDArray) -> Any:
    # States are dense even for sparse weights: lazy updates then write single rows in place.
    return nd.zeros(weight.shape, weight.context, dtype=weight.dtype)


def _dense(array: NDArray) -> Any:
    return array if array.stype == "default" else array.tostype("default")


class _Momentum(Optimizer):
    """An optimizer whose state is a velocity, which comes before the float32 copy of a float16 weight."""

    momentum: float

    def create_state(self, index: Index, weight: NDArray) -> State:
        return _zeros(weight) if self.momentum else None

    def create_state_multi_precision(self, index: Index, weight: NDArray) -> State:
        state = super().create_state_multi_precision(index, weight)
        return state[::-1] if self._keeps_master(weight) else state

    def update(self, index: Index, weight: Any, grad: Any, state: State) -> None:
        if isinstance(index, list | tuple):
            for one in zip(index, weight, grad, state, strict=True):
                self._step(*one)
        else:
            self._step(index, weight, grad, state)

    def update_multi_precision(self, index: Index, weight: Any, grad: Any, state: State) -> None:
        if isinstance(index, list | tuple):
            for one in zip(index, weight, grad, state, strict=True):
                self.update_multi_precision(*one)
        else:
            super().update_multi_precision(
                index, weight, grad, state[::-1] if self._keeps_master(weight) else state
            )

    def _step(self, index: Index, weight: NDArray, grad: NDArray, state: State) -> None:
        raise NotImplementedError


def _descend(weight: NDArray, grad: NDArray, velocity: State, momentum: float, **settings: Any) -> None:
    if velocity is None:
        nd.sgd_update(weight, grad, out=weight, **settings)
    else:
        nd.sgd_mom_update(weight, grad, velocity, momentum=momentum, out=weight, **settings)


@register
class SGD(_Momentum):
    """Gradient descent with momentum. With `lazy_update`, a sparse gradient moves only its own rows."""

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lazy_update = momentum, lazy_update

    def _step(self, index: Index, weight: NDArray, grad: NDArray, state: State) -> None:
        _descend(weight, grad, state, self.momentum, lazy_update=self.lazy_update, **self._begin_step(index))


@register
class ccSGD(SGD):  # noqa: N801
    """An old name for `SGD`."""


@register
class NAG(_Momentum):
    """Nesterov's accelerated gradient."""

    def __init__(self, momentum: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = momentum

    def _step(self, index: Index, weight: NDArray, grad: NDArray, state: State) -> None:
        settings = self._begin_step(index)
        if state is None:
            nd.sgd_update(weight, grad, out=weight, **settings)
        else:
            nd.nag_mom_update(weight, _dense(grad), state, momentum=self.momentum, out=weight, **settings)


def _norm(array: NDArray) -> float:
    return float(array.astype(np.float32, copy=False).norm().asscalar())


@register
class LARS(_Momentum):
    """Momentum descent with each layer's rate scaled by the ratio of its weight's and gradient's norms."""

    def __init__(
        self, momentum: float = 0.0, lazy_update: bool = True, eta: float = 0.001, eps: float = 0,
        momentum_correction: bool = True, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(**kwargs)
        self.momentum, self.lazy_update, self.eta, self.eps = momentum, lazy_update, eta, eps
        self.momentum_correction = momentum_correction
        self.last_lr: float | None = None
        self.cur_lr: float | None = None

    def _decays(self, name: str) -> bool:
        return name.endswith("_weight")

    def _step(self, index: Index, weight: NDArray, grad: NDArray, state: State) -> None:
        before = self.num_update
        settings = self._begin_step(index)
        if self.num_update > before or self.cur_lr is None:
            self.last_lr, self.cur_lr = self.cur_lr, self.learning_rate
        if not self.idx2name.get(index, "").endswith(("gamma", "beta", "bias")):
            size, slope = _norm(weight), _norm(grad) * abs(self.rescale_grad)
            if size > 0 and slope > 0:
                settings["lr"] *= self.eta * size / (slope + settings["wd"] * size + self.eps)
        correction = self.cur_lr / self.last_lr if self.momentum_correction and self.last_lr else 1
        _descend(weight, grad, state, self.momentum * correction, lazy_update=self.lazy_update, **settings)


@register
class LBSGD(_Momentum):
    """Momentum descent for large batches: one step for `batch_scale` gradients, at a rate that warms up."""

    def __init__(
        self, momentum: float = 0.0, multi_precision: bool = False, warmup_strategy: str = "linear",
        warmup_epochs: int = 5, batch_scale: int = 1, updates_per_epoch: int = 32, begin_epoch: int = 0,
        num_epochs: int = 60, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(multi_precision=multi_precision, **kwargs)
        self.momentum, self.warmup_strategy, self.warmup_epochs = momentum, warmup_strategy, warmup_epochs
        self.batch_scale, self.updates_per_epoch, self.num_epochs = batch_scale, updates_per_epoch, num_epochs
        self.init_updates = begin_epoch * updates_per_epoch
        self.cumgrads: dict[Index, dict[str, Any]] = {}

    def _rate_factor(self, count: int, weight: NDArray, grad: NDArray, wd: float) -> float:
        if self.warmup_strategy == "lars":
            size = _norm(weight) ** 2
            return min(max(math.sqrt(size / (_norm(grad) ** 2 + wd * size + 1e-18)), 0.01), 100)
        warmup = self.warmup_epochs * self.updates_per_epoch
        if count >= warmup:
            return self.batch_scale
        power = {"linear": 1, "power2": 2, "sqrt": 0.5}.get(self.warmup_strategy)
        if power is None or warmup <= 1:
            return 1
        return 1 + (self.batch_scale - 1) * math.pow(count / warmup, power)

    def _step(self, index: Index, weight: NDArray, grad: NDArray, state: State) -> None:
        rate = self._get_lr(index)
        settings = self._begin_step(index)
        pending = self.cumgrads.setdefault(index, {"cum_grad": 0, "num_cums": self.init_updates})
        pending["cum_grad"] = _dense(grad) + pending["cum_grad"]
        pending["num_cums"] += 1
        if pending["num_cums"] % self.batch_scale == 0:
            mean, pending["cum_grad"] = pending["cum_grad"] / self.batch_scale, 0
            settings["lr"] = rate * self._rate_factor(pending["num_cums"], weight, mean, settings["wd"])
            _descend(weight, mean, state, self.momentum, **settings)


@register
class Signum(Optimizer):
    """Steps by the sign of the gradient's running mean. `wd_lh` is a decoupled weight decay."""

    def __init__(
        self, learning_rate: float = 0.01, momentum: float = 0.9, wd_lh: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.momentum, self.wd_lh = momentum, wd_lh

    def create_state(self, index: Index, weight: NDArray) -> State:
        return _zeros(weight) if self.momentum else None

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: State) -> None:
        settings = self._begin_step(index)
        if state is None:
            settings["wd"] += self.wd_lh
            nd.signsgd_update(weight, grad, out=weight, **settings)
        else:
            nd.signum_update(
                weight, grad, state, momentum=self.momentum, wd_lh=self.wd_lh, out=weight, **settings
            )


class _TwoMoments(Optimizer):
    """An optimizer that keeps running means of the gradient and of its size."""

    def __init__(self, beta1: float, beta2: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.beta1, self.beta2 = beta1, beta2

    def create_state(self, index: Index, weight: NDArray) -> State:
        return _zeros(weight), _zeros(weight)


@register
class Adam(_TwoMoments):
    """Adam. With `lazy_update`, a sparse gradient moves only its own rows."""

    def __init__(
        self, learning_rate: float = 0.001, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8,
        lazy_update: bool = True, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(beta1, beta2, learning_rate=learning_rate, **kwargs)
        self.epsilon, self.lazy_update = epsilon, lazy_update

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: State) -> None:
        settings = self._begin_step(index)
        t = self._index_update_count[index]
        settings["lr"] *= math.sqrt(1 - self.beta2**t) / (1 - self.beta1**t)
        settings.update(
            beta1=self.beta1, beta2=self.beta2, epsilon=self.epsilon, lazy_update=self.lazy_update
        )
        nd.adam_update(weight, grad, *state, out=weight, **settings)


@register
class Adamax(_TwoMoments):
    """Adam with the largest recent gradient in place of the root mean square."""

    def __init__(
        self, learning_rate: float = 0.002, beta1: float = 0.9, beta2: float = 0.999, **kwargs: Any
    ) -> None:
        super().__init__(beta1, beta2, learning_rate=learning_rate, **kwargs)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: State) -> None:
        settings, (mean, peak) = self._begin_step(index), state
        grad = self._clipped(_dense(grad) * self.rescale_grad + weight * settings["wd"])
        mean[:] = mean * self.beta1 + grad * (1 - self.beta1)
        peak[:] = nd.maximum(peak * self.beta2, grad.abs())
        # A weight whose gradient has always been zero stays, where 0 / 0 would destroy it.
        weight -= (
            mean
            / (peak + (peak == 0))
            * (settings["lr"] / (1 - self.beta1 ** self._index_update_count[index]))
        )


@register
class Nadam(_TwoMoments):
    """Adam with Nesterov's momentum."""

    def __init__(
        self, learning_rate: float = 0.001, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8,
        schedule_decay: float = 0.004, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(beta1, beta2, learning_rate=learning_rate, **kwargs)
        self.epsilon, self.schedule_decay, self.m_schedule = epsilon, schedule_decay, 1.0

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: State) -> None:
        settings, (mean, square) = self._begin_step(index), state
        t = self._index_update_count[index]
        now, then = (self.beta1 * (1 - 0.5 * 0.96 ** (step * self.schedule_decay)) for step in (t, t + 1))
        self.m_schedule *= now
        grad = self._clipped(_dense(grad) * self.rescale_grad + weight * settings["wd"])
        mean[:] = mean * self.beta1 + grad * (1 - self.beta1)
        square[:] = square * self.beta2 + grad.square() * (1 - self.beta2)
        ahead = grad * ((1 - now) / (1 - self.m_schedule)) + mean * (then / (1 - self.m_schedule * then))
        weight -= ahead * settings["lr"] / ((square / (1 - self.beta2**t)).sqrt() + self.epsilon)


@register
class LAMB(_TwoMoments):
    """Adam with each layer's step scaled to its weight's norm."""

    def __init__(
        self, learning_rate: float = 0.001, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-6,
        lower_bound: float | None = None, upper_bound: float | None = None, bias_correction: bool = True,
        **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(beta1, beta2, learning_rate=learning_rate, **kwargs)
        self.epsilon, self.bias_correction = epsilon, bias_correction
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def update(self, index: Index, weight: Any, grad: Any, state: State) -> None:
        if isinstance(index, list | tuple):
            for one in zip(index, weight, grad, state, strict=True):
                self.update(*one)
            return
        settings = self._begin_step(index)
        rate = settings.pop("lr")
        settings.update(
            beta1=self.beta1, beta2=self.beta2, epsilon=self.epsilon, t=self._index_update_count[index]
        )
        step = nd.lamb_update_phase1(weight, grad, *state, bias_correction=self.bias_correction, **settings)
        bounds = {"lower_bound": self.lower_bound or -1, "upper_bound": self.upper_bound or -1}
        nd.lamb_update_phase2(weight, step, weight.norm(), step.norm(), lr=rate, out=weight, **bounds)

    def update_multi_precision(self, index: Index, weight: Any, grad: Any, state: State) -> None:
        many = isinstance(index, list | tuple)
        for one in zip(index, weight, grad, state, strict=True) if many else [(index, weight, grad, state)]:
            super().update_multi_precision(*one)


@register
class FTML(_TwoMoments):
    """Follow the moving leader."""

    def __init__(
        self, beta1: float = 0.6, beta2: float = 0.999, epsilon: float = 1e-8, **kwargs: Any
    ) -> None:
        super().__init__(beta1, beta2, **kwargs)
        self.epsilon = epsilon

    def create_state(self, index: Index, weight: NDArray) -> State:
        return _zeros(weight), _zeros(weight), _zeros(weight)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: State) -> None:
        settings = self._begin_step(index)
        settings["clip_grad"] = settings.pop("clip_gradient", -1)
        settings.update(
            beta1=self.beta1, beta2=self.beta2, epsilon=self.epsilon, t=self._index_update_count[index]
        )
        nd.ftml_update(weight, grad, *state, out=weight, **settings)


@register
class DCASGD(Optimizer):
    """Gradient descent that compensates for a gradient's delay, by `lamda`."""

    def __init__(self, momentum: float = 0.0, lamda: float = 0.04, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lamda = momentum, lamda

    def create_state(self, index: Index, weight: NDArray) -> State:
        return _zeros(weight) if self.momentum else None, weight.copy()

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: State) -> None:
        settings, (velocity, previous) = self._begin_step(index), state
        grad = self._clipped(_dense(grad) * self.rescale_grad)
        compensated = grad + grad.square() * (weight - previous) * self.lamda
        previous[:] = weight
        _descend(weight, compensated, velocity, self.momentum, lr=settings["lr"], wd=settings["wd"])


@register
class SGLD(Optimizer):
    """Langevin dynamics: half a gradient step, and noise whose variance is the learning rate."""

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: State) -> None:
        settings = self._begin_step(index)
        noise = nd.random.normal(0, math.sqrt(settings["lr"]), weight.shape, weight.dtype, weight.context)
        settings["lr"] /= 2
        nd.sgd_update(weight, _dense(grad), out=weight, **settings)
        weight += noise


@register
class AdaGrad(Optimizer):
    """Divides each step by the root of the sum of all squared gradients."""

    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps

    def create_state(self, index: Index, weight: NDArray) -> State:
        return _zeros(weight)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: State) -> None:
        settings = self._begin_step(index)
        if grad.stype == "row_sparse":
            nd.sparse.adagrad_update(
                weight, grad, state, epsilon=self.float_stable_eps, out=weight, **settings
            )
            return
        grad = self._clipped(grad * self.rescale_grad)
        state += grad.square()
        scaled = grad / (state + self.float_stable_eps).sqrt()
        nd.sgd_update(weight, scaled, lr=settings["lr"], wd=settings["wd"], out=weight)


@register
class RMSProp(Optimizer):
    """Tieleman and Hinton's RMSProp, or if `centered`, that of Graves."""

    def __init__(
        self, learning_rate: float = 0.001, gamma1: float = 0.9, gamma2: float = 0.9, epsilon: float = 1e-8,
        centered: bool = False, clip_weights: float | None = None, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.gamma1, self.gamma2, self.epsilon = gamma1, gamma2, epsilon
        self.centered, self.clip_weights = centered, clip_weights

    def create_state(self, index: Index, weight: NDArray) -> State:
        return tuple(_zeros(weight) for _ in range(3 if self.centered else 1))

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Sequence[NDArray]) -> None:
        settings = self._begin_step(index)
        settings.update(gamma1=self.gamma1, epsilon=self.epsilon, clip_weights=self.clip_weights or -1)
        if self.centered:
            nd.rmspropalex_update(weight, grad, *state, gamma2=self.gamma2, out=weight, **settings)
        else:
            nd.rmsprop_update(weight, grad, *state, out=weight, **settings)


@register
class AdaDelta(Optimizer):
    """Sizes each step by the running means of squared steps and gradients. It has no learning rate."""

    def __init__(self, rho: float = 0.9, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rho, self.epsilon = rho, epsilon

    def create_state(self, index: Index, weight: NDArray) -> State:
        return _zeros(weight), _zeros(weight)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: State) -> None:
        settings, (slopes, steps) = self._begin_step(index), state
        grad = self._clipped(_dense(grad) * self.rescale_grad)
        slopes[:] = slopes * self.rho + grad.square() * (1 - self.rho)
        step = ((steps + self.epsilon) / (slopes + self.epsilon)).sqrt() * grad
        steps[:] = steps * self.rho + step.square() * (1 - self.rho)
        nd.sgd_update(weight, step, lr=1, wd=settings["wd"], out=weight)


@register
class Ftrl(Optimizer):
    """Follow the regularised leader, with an L1 penalty of `lamda1`."""

    def __init__(
        self, lamda1: float = 0.01, learning_rate: float = 0.1, beta: float = 1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.lamda1, self.lr, self.beta = lamda1, learning_rate, beta

    def create_state(self, index: Index, weight: NDArray) -> State:
        return _zeros(weight), _zeros(weight)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: State) -> None:
        settings = self._begin_step(index)
        nd.ftrl_update(weight, grad, *state, lamda1=self.lamda1, beta=self.beta, out=weight, **settings)


@register
class Test(Optimizer):
    """Adds the scaled gradient to the weight, for testing key-value stores."""

    __test__ = False

    def create_state(self, index: Index, weight: NDArray) -> State:
        return _zeros(weight)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: State) -> None:
        weight += grad * self.rescale_grad
        state[:] = weight
