"""MegEngine's modules and functions as pure functions of engine values."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from megengine.jit import trace
from megengine.jit.nesting import mapped, tensors_in
from megengine.module import Module
from megengine.tensor import Tensor, wrap

from ..core.values import Value
from ..runtime.replay.handles import rolled_back


@contextlib.contextmanager
def evaluating(function: Callable[..., Any]) -> Iterator[None]:
    """If `function` is a module, put it in eval mode for a while."""
    modes = (
        [(module, module.training) for module in function.modules()] if isinstance(function, Module) else []
    )
    try:
        if isinstance(function, Module):
            function.eval()
        yield
    finally:
        for module, training in modes:
            module.training = training


def on_values(
    function: Callable[..., Any], example: tuple[Any, ...]
) -> tuple[Callable[..., Sequence[Value]], list[Value]]:
    """`function` with one value for each tensor in its arguments and results, and the example's values."""
    body = function.__wrapped__ if isinstance(function, trace) else function
    example = mapped(example, lambda x: Tensor(x) if isinstance(x, np.ndarray) else x)

    def pure(*values: Value) -> list[Value]:
        supply = iter(values)
        args = mapped(example, lambda x: wrap(next(supply)) if isinstance(x, Tensor) else x)
        with rolled_back():
            return [tensor.value for tensor in tensors_in(body(*args))]

    return pure, [tensor.value for tensor in tensors_in(example)]
