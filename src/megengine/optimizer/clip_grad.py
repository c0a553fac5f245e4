"""Limiting gradients before a step."""

from collections.abc import Iterable

from tensorkiln.optim.clipping import clip_by_norm, clip_by_value
from tensorkiln.optim.updates import hyper_parameters

from ..tensor import Tensor, wrap


def _gradients(tensors: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [tensors] if isinstance(tensors, Tensor) else tensors
    return [tensor.grad for tensor in listed if tensor.grad is not None]


def clip_grad_norm(tensors: Tensor | Iterable[Tensor], max_norm: float, ord: float = 2.0) -> Tensor:
    """Scale the gradients of `tensors` to a joint `ord`-norm of at most `max_norm`; return the old norm."""
    (limit,) = hyper_parameters(max_norm)
    return wrap(clip_by_norm(_gradients(tensors), limit, float(ord), eps=1e-6))


def clip_grad_value(tensors: Tensor | Iterable[Tensor], lower: float, upper: float) -> None:
    """Bring every element of the gradients of `tensors` between `lower` and `upper`."""
    clip_by_value(_gradients(tensors), *hyper_parameters(lower, upper))
