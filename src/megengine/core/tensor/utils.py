"""Subgraphs of built-in operators, and the conversions that programs use beside them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ...tensor import Tensor, wrap
from .._imperative_rt.core2 import apply
from ..ops.subgraph import Subgraph
from .arguments import as_ints
from .promotion import promote

make_shape_tuple = as_ints


def subgraph(
    name: str,
    dtype: DTypeLike,
    device: Any,
    nr_inputs: int,
    gopt_level: int | None = None,
    jit_fusion: bool = False,
    custom_grad: bool = False,
) -> Callable[[Callable[..., Any]], Callable[[], Subgraph]]:
    """Turn `describe(inputs, f, c)` into a function that gives an operator for `apply`.

    `f(op, *variables)` applies an operator or a symbol such as "+", and `c(value)` makes a constant.
    `describe` returns the outputs and, for each, whether gradients flow through it. With `custom_grad`
    it yields the outputs, is sent their gradients, and yields those of the inputs.
    `device`, `gopt_level` and `jit_fusion` have no effect.
    """

    def decorate(describe: Callable[..., Any]) -> Callable[[], Subgraph]:
        op = Subgraph(name, dtype, nr_inputs, describe, custom_grad)
        return lambda: op

    return decorate


def subgraph_fn(
    name: str,
    dtype: DTypeLike,
    device: Any,
    nr_inputs: int,
    gopt_level: int | None = None,
    jit_fusion: bool = False,
    custom_grad: bool = False,
    *,
    interpret: bool = False,
) -> Callable[[Callable[..., Any]], Callable[..., tuple[Tensor, ...]]]:
    """Like `subgraph`, but gives a function from the inputs to the outputs."""

    def decorate(describe: Callable[..., Any]) -> Callable[..., tuple[Tensor, ...]]:
        op = Subgraph(name, dtype, nr_inputs, describe, custom_grad)
        return lambda *inputs: apply(op, *inputs)

    return decorate


def isscalar(x: Any) -> bool:
    """Whether `x` is a number, or a tensor with no axes."""
    return not x.shape if isinstance(x, Tensor) else bool(np.isscalar(x))


def convert_single_value(v: Any, *, dtype: DTypeLike | None = None, device: Any = None) -> Tensor:
    """`v` as a tensor of `dtype`."""
    return Tensor(v, dtype, device)


def convert_inputs(*args: Any, device: Any = None) -> tuple[Tensor | None, ...]:
    """The arguments as tensors of their common dtype. None stays None."""
    values = iter(promote(*[arg for arg in args if arg is not None]))
    return tuple(None if arg is None else Tensor(wrap(next(values)), device=device) for arg in args)


def astensor1d(x: Any, *reference: Tensor, dtype: DTypeLike | None = None, device: Any = None) -> Tensor:
    """A vector, from a tensor or from a sequence of numbers and tensors. `reference` has no effect."""
    from ...functional.tensor import concat

    if isinstance(x, list | tuple) and any(isinstance(item, Tensor) for item in x):
        x = concat(x)
    return Tensor(x, dtype, device).flatten()
