"""Optimizer steps. Each gives the new weight and updates the states among its inputs."""

import numpy as np

from ..core import dtypes
from ..core.values import Operand, Value
from ..ops.arithmetic import square
from ..ops.losses import total
from ..ops.rearrange import stack
from ..prims import elementwise as e
from ..prims.broadcast import full
from ..prims.elementwise import add, div, mul, sqrt, sub, where
from ..prims.pointwise import cast, widen
from ..prims.reduce import Mean, Min
from ..prims.shape import reshape
from .stepping import Values, define_direction, define_group, step
from .table import operator


def _clipped(x: Value, limit: Operand) -> Value:
    """A negative limit is none."""
    bound = where(e.less(limit, 0), np.inf, limit)
    return e.minimum(e.maximum(x, e.neg(bound)), bound)


def _blend(old: Value, new: Value, kept: Operand) -> Value:
    return add(mul(kept, old), mul(sub(1, kept), new))


@step("sgd_update _sparse_sgd_update", mixed=True)
def _sgd(
    weight: Value,
    grad: Value,
    *,
    lr: Operand,
    wd: Operand = 0.0,
    rescale_grad: Operand = 1.0,
    clip_gradient: Operand = -1.0,
    lazy_update: bool = True,
) -> Values:
    return (sub(weight, mul(lr, add(_clipped(mul(rescale_grad, grad), clip_gradient), mul(wd, weight)))),)


@step("sgd_mom_update _sparse_sgd_mom_update", mixed=True)
def _momentum(
    weight: Value,
    grad: Value,
    mom: Value,
    *,
    lr: Operand,
    momentum: Operand = 0.0,
    wd: Operand = 0.0,
    rescale_grad: Operand = 1.0,
    clip_gradient: Operand = -1.0,
    lazy_update: bool = True,
) -> Values:
    mom = sub(
        mul(momentum, mom), mul(lr, add(_clipped(mul(rescale_grad, grad), clip_gradient), mul(wd, weight)))
    )
    return add(weight, mom), mom


@step("nag_mom_update", mixed=True)
def _nesterov(
    weight: Value,
    grad: Value,
    mom: Value,
    *,
    lr: Operand,
    momentum: Operand = 0.0,
    wd: Operand = 0.0,
    rescale_grad: Operand = 1.0,
    clip_gradient: Operand = -1.0,
) -> Values:
    grad, kept = _clipped(mul(rescale_grad, grad), clip_gradient), mul(momentum, mom)
    descent = mul(lr, add(grad, mul(wd, weight)))
    weight = add(weight, sub(mul(momentum, sub(kept, descent)), descent))
    # As in the original, the decay in the stored momentum is that of the new weight.
    return weight, sub(kept, mul(lr, add(grad, mul(wd, weight))))


@step("signsgd_update")
def _sign_sgd(
    weight: Value,
    grad: Value,
    *,
    lr: Operand,
    wd: Operand = 0.0,
    rescale_grad: Operand = 1.0,
    clip_gradient: Operand = -1.0,
) -> Values:
    return (sub(weight, mul(lr, add(e.sign(grad), mul(wd, weight)))),)


@step("signum_update")
def _signum(
    weight: Value,
    grad: Value,
    mom: Value,
    *,
    lr: Operand,
    momentum: Operand = 0.0,
    wd: Operand = 0.0,
    rescale_grad: Operand = 1.0,
    clip_gradient: Operand = -1.0,
    wd_lh: Operand = 0.0,
) -> Values:
    mom = _blend(mom, e.neg(add(_clipped(mul(rescale_grad, grad), clip_gradient), mul(wd, weight))), momentum)
    return add(weight, mul(lr, sub(e.sign(mom), mul(wd_lh, weight)))), mom


@step("adam_update _sparse_adam_update")
def _adam(
    weight: Value,
    grad: Value,
    mean: Value,
    var: Value,
    *,
    lr: Operand,
    beta1: Operand = 0.9,
    beta2: Operand = 0.999,
    epsilon: Operand = 1e-8,
    wd: Operand = 0.0,
    rescale_grad: Operand = 1.0,
    clip_gradient: Operand = -1.0,
    lazy_update: bool = True,
) -> Values:
    grad = _clipped(add(mul(rescale_grad, grad), mul(wd, weight)), clip_gradient)
    mean, var = _blend(mean, grad, beta1), _blend(var, square(grad), beta2)
    return sub(weight, div(mul(lr, mean), add(sqrt(var), epsilon))), mean, var


@step("rmsprop_update")
def _rmsprop(
    weight: Value,
    grad: Value,
    n: Value,
    *,
    lr: Operand,
    gamma1: Operand = 0.95,
    epsilon: Operand = 1e-8,
    wd: Operand = 0.0,
    rescale_grad: Operand = 1.0,
    clip_gradient: Operand = -1.0,
    clip_weights: Operand = -1.0,
) -> Values:
    grad = _clipped(add(mul(rescale_grad, grad), mul(wd, weight)), clip_gradient)
    n = _blend(n, square(grad), gamma1)
    return _clipped(sub(weight, div(mul(lr, grad), sqrt(add(n, epsilon)))), clip_weights), n


@step("rmspropalex_update")
def _centred_rmsprop(
    weight: Value,
    grad: Value,
    n: Value,
    g: Value,
    delta: Value,
    *,
    lr: Operand,
    gamma1: Operand = 0.95,
    gamma2: Operand = 0.9,
    epsilon: Operand = 1e-8,
    wd: Operand = 0.0,
    rescale_grad: Operand = 1.0,
    clip_gradient: Operand = -1.0,
    clip_weights: Operand = -1.0,
) -> Values:
    grad = _clipped(add(mul(rescale_grad, grad), mul(wd, weight)), clip_gradient)
    n, g = _blend(n, square(grad), gamma1), _blend(g, grad, gamma1)
    delta = sub(mul(gamma2, delta), div(mul(lr, grad), sqrt(add(sub(n, square(g)), epsilon))))
    return _clipped(add(weight, delta), clip_weights), n, g, delta


@step("ftrl_update _sparse_ftrl_update")
def _ftrl(
    weight: Value,
    grad: Value,
    z: Value,
    n: Value,
    *,
    lr: Operand,
    lamda1: Operand = 0.01,
    beta: Operand = 1.0,
    wd: Operand = 0.0,
    rescale_grad: Operand = 1.0,
    clip_gradient: Operand = -1.0,
) -> Values:
    grad = _clipped(mul(rescale_grad, grad), clip_gradient)
    new = add(n, square(grad))
    z = add(z, sub(grad, div(mul(sub(sqrt(new), sqrt(n)), weight), lr)))
    shrunk = div(sub(mul(e.sign(z), lamda1), z), add(div(add(beta, sqrt(new)), lr), wd))
    return where(e.less(lamda1, e.absolute(z)), shrunk, 0), z, new


@step("ftml_update")
def _ftml(
    weight: Value,
    grad: Value,
    d: Value,
    v: Value,
    z: Value,
    *,
    lr: Operand,
    beta1: Operand = 0.6,
    beta2: Operand = 0.999,
    epsilon: Operand = 1e-8,
    t: Operand,
    wd: Operand = 0.0,
    rescale_grad: Operand = 1.0,
    clip_grad: Operand = -1.0,
) -> Values:
    grad = _clipped(add(mul(rescale_grad, grad), mul(wd, weight)), clip_grad)
    v = _blend(v, square(grad), beta2)
    new = mul(div(sub(1, e.power(beta1, t)), lr), add(sqrt(div(v, sub(1, e.power(beta2, t)))), epsilon))
    z = sub(_blend(z, grad, beta1), mul(sub(new, mul(beta1, d)), weight))
    return e.neg(div(z, new)), new, v, z


@step("_sparse_adagrad_update")
def _adagrad(
    weight: Value,
    grad: Value,
    history: Value,
    *,
    lr: Operand,
    epsilon: Operand = 1e-7,
    wd: Operand = 0.0,
    rescale_grad: Operand = 1.0,
    clip_gradient: Operand = -1.0,
) -> Values:
    grad = _clipped(mul(rescale_grad, grad), clip_gradient)
    history = add(history, square(grad))
    return sub(weight, mul(lr, add(div(grad, sqrt(add(history, epsilon))), mul(wd, weight)))), history


@step("_contrib_group_adagrad_update")
def _group_adagrad(
    weight: Value,
    grad: Value,
    history: Value,
    *,
    lr: Operand,
    rescale_grad: Operand = 1.0,
    clip_gradient: Operand = -1.0,
    epsilon: Operand = 1e-5,
) -> Values:
    grad = _clipped(mul(rescale_grad, grad), clip_gradient)
    per_row = Mean(tuple(range(1, grad.ndim)))(square(grad))
    new = add(reshape(history, per_row.shape), per_row)
    return sub(weight, div(mul(lr, grad), sqrt(add(new, epsilon)))), reshape(new, history.shape)


def _adamw(
    weight: Value,
    grad: Value,
    mean: Value,
    var: Value,
    *,
    lr: Operand,
    beta1: Operand = 0.9,
    beta2: Operand = 0.999,
    epsilon: Operand = 1e-8,
    wd: Operand = 0.0,
    eta: Operand,
    clip_gradient: Operand = -1.0,
    rescale_grad: Operand = 1.0,
) -> Values:
    """A scale that is zero or not finite skips the step, as dynamic loss scaling needs."""
    grad = _clipped(mul(rescale_grad, grad), clip_gradient)
    first, second = _blend(mean, grad, beta1), _blend(var, square(grad), beta2)
    moved = sub(weight, mul(eta, add(div(mul(lr, first), add(sqrt(second), epsilon)), mul(wd, weight))))
    sound = e.bitwise_and(e.less(e.absolute(rescale_grad), np.inf), e.not_equal(rescale_grad, 0))
    return where(sound, moved, weight), where(sound, first, mean), where(sound, second, var)


def _lamb_direction(
    weight: Value,
    grad: Value,
    mean: Value,
    var: Value,
    *,
    beta1: Operand = 0.9,
    beta2: Operand = 0.999,
    epsilon: Operand = 1e-6,
    t: Operand,
    bias_correction: bool = True,
    wd: Operand,
    rescale_grad: Operand = 1.0,
    clip_gradient: Operand = -1.0,
) -> Values:
    grad = _clipped(mul(rescale_grad, grad), clip_gradient)
    first, second = mean, var = _blend(mean, grad, beta1), _blend(var, square(grad), beta2)
    if bias_correction:
        first, second = div(mean, sub(1, e.power(beta1, t))), div(var, sub(1, e.power(beta2, t)))
    return add(div(first, add(sqrt(second), epsilon)), mul(wd, weight)), mean, var


def _trusted(
    weight: Value, g: Value, r1: Value, r2: Value, lr: Operand, low: Operand, high: Operand
) -> Value:
    r1, r2 = reshape(cast(r1, g.dtype), ()), reshape(cast(r2, g.dtype), ())
    low, high = add(mul(r1, 0), low), add(mul(r1, 0), high)
    r1 = e.maximum(r1, low)
    r1 = where(e.less(high, 0), r1, e.minimum(r1, high))
    return sub(weight, mul(mul(where(e.equal(mul(r1, r2), 0), 1, div(r1, r2)), lr), g))


def _lamb(
    weight: Value,
    grad: Value,
    mean: Value,
    var: Value,
    *,
    learning_rate: Operand,
    beta1: Operand = 0.9,
    beta2: Operand = 0.999,
    epsilon: Operand = 1e-6,
    wd: Operand,
    rescale_grad: Operand = 1.0,
    lower_bound: Operand = -1.0,
    upper_bound: Operand = -1.0,
    clip_gradient: Operand = -1.0,
    bias_correction: bool = True,
    step_count: Operand,
) -> Values:
    rates = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "t": step_count, "wd": wd}
    scales = {"rescale_grad": rescale_grad, "clip_gradient": clip_gradient}
    g, mean, var = _lamb_direction(
        weight, grad, mean, var, bias_correction=bias_correction, **rates, **scales
    )
    norms = sqrt(total(square(weight), False)), sqrt(total(square(g), False))
    return _trusted(weight, g, *norms, learning_rate, lower_bound, upper_bound), mean, var


@operator("lamb_update_phase2")
def lamb_step(
    weight: Value,
    g: Value,
    r1: Value,
    r2: Value,
    *,
    lr: float,
    lower_bound: float = -1.0,
    upper_bound: float = -1.0,
) -> Value:
    return _trusted(weight, g, r1, r2, lr, lower_bound, upper_bound)


@operator("mp_lamb_update_phase2")
def mixed_lamb_step(
    weight: Value,
    g: Value,
    r1: Value,
    r2: Value,
    weight32: Value,
    *,
    lr: float,
    lower_bound: float = -1.0,
    upper_bound: float = -1.0,
) -> Value:
    return cast(_trusted(weight32, g, r1, r2, lr, lower_bound, upper_bound), weight.dtype)


for _master in False, True:
    _mp = "mp_" * _master
    define_direction(f"{_mp}lamb_update_phase1", _lamb_direction, _master)
    for _name, _rule in ("sgd", _sgd), ("sgd_mom", _momentum):
        define_group(f"multi_{_mp}{_name}_update", _rule, _master, {"lr": "lrs", "wd": "wds"})
        define_group(f"preloaded_multi_{_mp}{_name}_update", _rule, _master, {}, ("lr", "wd"))
    define_group(f"_{_mp}adamw_update", _adamw, _master, {}, ("rescale_grad",), "")
    _rates = {"lr": "lrs", "wd": "wds", "eta": "etas"}
    define_group(f"_multi_{_mp}adamw_update", _adamw, _master, _rates, ("rescale_grad",))
    _rates = {"learning_rate": "learning_rates", "wd": "wds", "step_count": "step_count"}
    define_group(f"_multi_{_mp}lamb_update", _lamb, _master, _rates, (), "num_tensors")


@operator("multi_sum_sq")
def sums_of_squares(*data: Value, num_arrays: int) -> Value:
    return stack([cast(total(square(widen(x)), False), dtypes.float32) for x in data], 0)


@operator("multi_lars")
def layerwise_rates(
    lrs: Value,
    weights_sum_sq: Value,
    grads_sum_sq: Value,
    wds: Value,
    *,
    eta: float,
    eps: float,
    rescale_grad: float = 1.0,
) -> Value:
    size, slope = sqrt(weights_sum_sq), mul(sqrt(grads_sum_sq), rescale_grad)
    scaled = div(mul(mul(lrs, eta), size), add(add(slope, mul(wds, size)), eps))
    return where(e.less(0, e.minimum(size, grads_sum_sq)), scaled, lrs)


@operator("multi_all_finite")
def all_are_finite(*data: Value, num_arrays: int = 1, init_output: bool = True) -> Value:
    """Without `init_output`, an `out` that is already 0 stays so."""
    flags = [
        Min((0,))(reshape(cast(e.less(e.absolute(widen(x)), np.inf), dtypes.float32), (x.size,)))
        for x in data
    ]
    return reshape(Min((0,))(stack(flags, 0)), (1,))


@operator("all_finite")
def is_finite(data: Value, *, init_output: bool = True) -> Value:
    return all_are_finite(data)


@operator("reset_arrays", outputs=0, updates=lambda a: range(a["num_arrays"]))
def reset_arrays(*data: Value, num_arrays: int) -> Values:
    return tuple(full(x.shape, 0, x.dtype) for x in data)
