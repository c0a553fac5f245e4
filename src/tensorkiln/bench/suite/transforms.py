"""Function transforms."""

from __future__ import annotations

from typing import Any

from ..dialects import Dialect
from ..registry import Case, workload


@workload("transforms", eval=(64,), exportable=False)
def per_sample_gradients(d: Dialect, batch: int) -> Case:
    """The squared norm of each sample's gradient, in a perceptron."""
    func = d.func
    weights = [d.tensor(d.weights(*shape)) for shape in ((128, 784), (128, 128), (10, 128))]

    def loss(weights: Any, x: Any) -> Any:
        for weight in weights:
            x = d.tanh(d.matmul(x, weight, True))
        return (x * x).sum()

    def norm(x: Any) -> Any:
        return sum((gradient * gradient).sum() for gradient in func.grad(loss)(weights, x))

    return Case(func.vmap(norm), [d.normal(batch, 1, 784)])


@workload("transforms", eval=(1000,), exportable=False)
def hessians(d: Dialect, batch: int) -> Case:
    func = d.func
    weights = [d.tensor(d.weights(*shape)) for shape in ((256, 2), (256, 256), (256, 256), (1, 256))]

    def field(x: Any) -> Any:
        for weight in weights:
            x = d.tanh(d.matmul(x, weight, True))
        return x.sum()

    return Case(func.vmap(func.hessian(field)), [d.normal(batch, 1, 2)])
