"""Operators that MXNet calls experimental, and control flow, which for arrays is Python's own."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorkiln.mxnet_ops import lookup

from ..context import Context
from ..operator_calls import missing_contrib_operator
from . import creation, op, random
from .dispatch import call
from .gen_contrib import *  # noqa: F403
from .ndarray import NDArray


def _listed(arrays: Any) -> list[Any]:
    return [] if arrays is None else list(arrays) if isinstance(arrays, list | tuple) else [arrays]


def _nth(nested: Any, at: int) -> Any:
    return nested[at] if isinstance(nested, NDArray) else [_nth(part, at) for part in nested]


def _leaves(nested: Any) -> list[NDArray]:
    if isinstance(nested, NDArray):
        return [nested]
    if not isinstance(nested, list | tuple):
        raise TypeError(f"an NDArray or a nested list of them is needed, not {type(nested).__name__}")
    return [leaf for part in nested for leaf in _leaves(part)]


def _stacked(steps: Sequence[Any], length: int) -> Any:
    """The outputs of all steps, in the nesting of one, with zeros for the steps that were not taken."""
    if not isinstance(steps[0], NDArray):
        return [_stacked(parts, length) for parts in zip(*[_listed(step) for step in steps], strict=True)]
    return op.stack(*steps, *[steps[0].zeros_like()] * (length - len(steps)))


def foreach(body: Callable[[Any, Any], Any], data: Any, init_states: Any) -> tuple[Any, Any]:
    """Run `out, states = body(data[i], states)` along axis 0. Gives all outputs and the last states."""
    lengths = {len(leaf) for leaf in _leaves(data)}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(f"foreach: the data must have one positive length, not {sorted(lengths)}")
    steps, states = [], init_states
    for at in range(lengths.pop()):
        out, states = body(_nth(data, at), states)
        steps.append(out)
    return _stacked(steps, len(steps)), states


def while_loop(
    cond: Callable[..., Any], func: Callable[..., Any], loop_vars: Any, max_iterations: int | None = None
) -> tuple[Any, Any]:
    """Run `out, loop_vars = func(*loop_vars)` while `cond(*loop_vars)`. Outputs are padded with zeros."""
    if max_iterations is None or not _leaves(loop_vars):
        raise ValueError("while_loop needs max_iterations and at least one loop variable")
    steps: list[Any] = []
    while len(steps) < int(max_iterations) and cond(*_listed(loop_vars)):
        out, loop_vars = func(*_listed(loop_vars))
        steps.append(out)
    return _stacked(steps, int(max_iterations)) if steps else [], loop_vars


def cond(pred: Any, then_func: Callable[[], Any], else_func: Callable[[], Any]) -> Any:
    return then_func() if pred else else_func()


def isinf(data: NDArray) -> Any:
    return data.abs() == math.inf


def isfinite(data: NDArray) -> Any:
    return data.abs() < math.inf


def isnan(data: NDArray) -> Any:
    return data != data


def rand_zipfian(
    true_classes: NDArray, num_sampled: int, range_max: int, ctx: Context | None = None
) -> tuple[Any, ...]:
    """Classes drawn log-uniformly with replacement, and the expected counts of true and drawn ones."""
    span = math.log(range_max + 1)
    drawn = (random.uniform(0, span, (num_sampled,), "float64", ctx).exp() - 1).astype("int64") % range_max

    def expected(classes: NDArray) -> Any:
        ranks = classes.astype("float64")
        return ((ranks + 2) / (ranks + 1)).log() * (num_sampled / span)

    return drawn, expected(true_classes), expected(drawn)


def _step(operator: str, groups: Sequence[Sequence[NDArray]], rescale: Any, **attributes: Any) -> Any:
    """`groups` lists the weights, their gradients and each kind of state."""
    inputs = [array for group in zip(*groups, strict=True) for array in group]
    if rescale is not None:
        inputs.append(rescale if isinstance(rescale, NDArray) else creation.full((1,), rescale))
    return call(NDArray, lookup(operator), inputs, attributes)


def adamw_update(
    weight: NDArray, grad: NDArray, mean: NDArray, var: NDArray, rescale_grad: Any, lr: float, eta: float,
    beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8, wd: float = 0, clip_gradient: float = -1,
    out: Any = None, name: str | None = None, **kwargs: Any,
) -> Any:  # fmt: skip
    """Adam with a weight decay that bypasses the moments. `eta` scales the whole step."""
    kwargs |= {"lr": lr, "eta": eta, "beta1": beta1, "beta2": beta2, "epsilon": epsilon, "wd": wd, "out": out}
    return _step(
        "_adamw_update",
        [[weight], [grad], [mean], [var]],
        rescale_grad,
        clip_gradient=clip_gradient,
        **kwargs,
    )


def mp_adamw_update(
    weight: NDArray, grad: NDArray, mean: NDArray, var: NDArray, weight32: NDArray, rescale_grad: Any,
    lr: float, eta: float, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8, wd: float = 0,
    clip_gradient: float = -1, out: Any = None, name: str | None = None, **kwargs: Any,
) -> Any:  # fmt: skip
    kwargs |= {"lr": lr, "eta": eta, "beta1": beta1, "beta2": beta2, "epsilon": epsilon, "wd": wd, "out": out}
    groups = [[weight], [grad], [mean], [var], [weight32]]
    return _step("_mp_adamw_update", groups, rescale_grad, clip_gradient=clip_gradient, **kwargs)


def multi_adamw_update(
    weights: Any, grads: Any, mean: Any, var: Any, rescale_grad: Any, lrs: Any, wds: Any, etas: Any,
    out: Any = None, name: str | None = None, size: int = 0, **kwargs: Any,
) -> Any:  # fmt: skip
    kwargs |= {"lrs": lrs, "wds": wds, "etas": etas, "out": out, "num_weights": size or len(weights)}
    return _step("_multi_adamw_update", [weights, grads, mean, var], rescale_grad, **kwargs)


def multi_mp_adamw_update(
    weights: Any, grads: Any, mean: Any, var: Any, weights32: Any, rescale_grad: Any, lrs: Any, wds: Any,
    etas: Any, out: Any = None, name: str | None = None, size: int = 0, **kwargs: Any,
) -> Any:  # fmt: skip
    kwargs |= {"lrs": lrs, "wds": wds, "etas": etas, "out": out, "num_weights": size or len(weights)}
    return _step("_multi_mp_adamw_update", [weights, grads, mean, var, weights32], rescale_grad, **kwargs)


def multi_lamb_update(
    weights: Any, grads: Any, mean: Any, var: Any, step_count: Any, lrs: Any, wds: Any,
    out: Any = None, num_tensors: int = 0, **kwargs: Any,
) -> Any:  # fmt: skip
    kwargs |= {"learning_rates": lrs, "wds": wds, "step_count": step_count, "out": out}
    return _step(
        "_multi_lamb_update",
        [weights, grads, mean, var],
        None,
        num_tensors=num_tensors or len(weights),
        **kwargs,
    )


def multi_mp_lamb_update(
    weights: Any, grads: Any, mean: Any, var: Any, weights32: Any, step_count: Any, lrs: Any, wds: Any,
    out: Any = None, num_tensors: int = 0, **kwargs: Any,
) -> Any:  # fmt: skip
    kwargs |= {"learning_rates": lrs, "wds": wds, "step_count": step_count, "out": out}
    groups = [weights, grads, mean, var, weights32]
    return _step("_multi_mp_lamb_update", groups, None, num_tensors=num_tensors or len(weights), **kwargs)


__getattr__ = missing_contrib_operator
