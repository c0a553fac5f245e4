"""The update rules for rows, and stochastic rounding, as NumPy defines them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.values import Array


class Settings(NamedTuple):
    """An optimizer's numbers, which a step takes as a float32 vector in this order."""

    lr: Any
    eps: Any
    beta1: Any
    beta2: Any
    # Weight decay that joins the gradient, and weight decay that joins the finished update.
    l2: Any
    decay: Any
    momentum: Any
    eta: Any


class Rule(NamedTuple):
    family: str
    # For each moment, whether it has one number for a whole row.
    rowwise: tuple[bool, ...]

    def moment_widths(self, width: int) -> list[int]:
        return [1 if rowwise else width for rowwise in self.rowwise]


RULES = {
    "sgd": Rule("sgd", ()),
    "adagrad": Rule("adagrad", (False,)),
    "rowwise_adagrad": Rule("adagrad", (True,)),
    "adam": Rule("adam", (False, False)),
    "partial_rowwise_adam": Rule("adam", (False, True)),
    "lamb": Rule("lamb", (False, False)),
    "partial_rowwise_lamb": Rule("lamb", (False, True)),
    "lars": Rule("lars", (False,)),
}


def _norm(rows: Array) -> Any:
    return np.sqrt((rows * rows).sum(1, keepdims=True))


def _ratio(above: Array, below: Array) -> Array:
    """1 where either is zero, so that a row of zeros can start to move."""
    return np.where((above > 0) & (below > 0), above / below, 1)


def updated(
    rule: Rule, rows: Array, grad: Array, moments: Sequence[Array], given: Settings, step: int
) -> tuple[Array, Sequence[Array]]:
    """New rows and moments, where `step` counts from 1."""
    if rule.family == "lars":
        size = _norm(rows)
        rate = given.lr * _ratio(given.eta * size, _norm(grad) + given.l2 * size)
        velocity = given.momentum * moments[0] + rate * (grad + given.l2 * rows)
        return rows - velocity, [velocity]
    direction = grad = grad + given.l2 * rows
    squares = (grad * grad).mean(1, keepdims=True) if any(rule.rowwise) else grad * grad
    if rule.family == "adagrad":
        moments = [moments[0] + squares]
        direction = grad / (np.sqrt(moments[0]) + given.eps)
    elif rule.family != "sgd":
        betas = given.beta1, given.beta2
        moments = [
            b * old + (1 - b) * new for b, old, new in zip(betas, moments, (grad, squares), strict=True)
        ]
        mean, square = (m / (1 - float(b) ** step) for b, m in zip(betas, moments, strict=True))
        direction = mean / (np.sqrt(square) + given.eps)
    direction = direction + given.decay * rows
    if rule.family == "lamb":
        direction = direction * _ratio(_norm(rows), _norm(direction))
    return rows - given.lr * direction, moments


# float32 has this many more bits than float16.
NOISE_BITS = 13
# The float32 exponent fields of the smallest and largest normal halves.
HALF_EXPONENTS = 113, 142


def mixed(key: Any, word: Any, constant: Callable[[int], Any]) -> Any:
    """A hash of two unsigned 32-bit words of any kind. It ends as MurmurHash3 does."""
    bits = word * constant(0x9E3779B1) + key
    bits = (bits ^ bits >> 16) * constant(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * constant(0xC2B2AE35)
    return bits ^ bits >> 16


def rounded_at_random(rows: Array, row_numbers: Array, table: int, step: int, seed: int) -> Array:
    """One of the two nearest halves, the nearer the likelier, so that small updates add up on average."""
    key = np.array([seed]).astype(np.uint32)
    for word in step, table, row_numbers[:, None], np.arange(rows.shape[1]):
        key = mixed(key, np.atleast_1d(word).astype(np.uint32), np.uint32)
    noise = (key >> 32 - NOISE_BITS).astype(np.float32) / (1 << NOISE_BITS)
    gap = ((rows.view(np.uint32) >> 23 & 0xFF).clip(*HALF_EXPONENTS) - 10 << 23).view(np.float32)
    halves: Array = np.floor(rows / gap + noise) * gap
    return halves
