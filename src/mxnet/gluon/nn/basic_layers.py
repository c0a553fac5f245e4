"""Containers, and dense, embedding and dropout layers."""

from collections.abc import Callable, Iterator
from typing import Any

from tensorkiln.core.errors import ArgumentError

from ... import ndarray
from .._classic import classic
from ..block import Block, HybridBlock
from ._norm_layers import BatchNorm, BatchNormReLU, GroupNorm, InstanceNorm, LayerNorm
from .activations import Activation

__all__ = [
    "BatchNorm", "BatchNormReLU", "Dense", "Dropout", "Embedding", "Flatten", "GroupNorm", "HybridLambda",
    "HybridSequential", "InstanceNorm", "Lambda", "LayerNorm", "Sequential",
]  # fmt: skip


class _Chain(Block):
    """A list of blocks."""

    def add(self, *blocks: Block) -> None:
        for block in blocks:
            self.register_child(block)

    def __repr__(self) -> str:
        return self._listing(self._children)

    def __getitem__(self, key: int | slice) -> Any:
        chosen = list(self._children.values())[key]
        if isinstance(key, slice):
            part = type(self)(prefix=self._prefix)
            part.add(*chosen)
            return part
        return chosen

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._children.values()))

    def __len__(self) -> int:
        return len(self._children)

    def _in_turn(self, x: Any) -> Any:
        for block in self._children.values():
            x = block(x)
        return x


class Sequential(_Chain):
    """Applies its blocks in turn."""

    def forward(self, x: Any) -> Any:
        return self._in_turn(x)


class HybridSequential(_Chain, HybridBlock):
    """Applies its hybrid blocks in turn."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self._in_turn(x)


class Dense(HybridBlock):
    """`activation(x @ weight.T + bias)`, over all axes but the first, or without `flatten` over the last."""

    def __init__(
        self, units: int, activation: str | None = None, use_bias: bool = True, flatten: bool = True,
        dtype: Any = "float32", weight_initializer: Any = None, bias_initializer: Any = "zeros",
        in_units: int = 0, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(**kwargs)
        self._flatten, self._units, self._in_units = flatten, units, in_units
        common = {"dtype": dtype, "allow_deferred_init": True}
        with self.name_scope():
            self.weight = self.params.get(
                "weight", shape=(units, in_units), init=weight_initializer, **common
            )
            self.bias = (
                self.params.get("bias", shape=(units,), init=bias_initializer, **common) if use_bias else None
            )
            self.act = None if activation is None else Activation(activation, prefix=activation + "_")

    @classic
    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        y = F.FullyConnected(
            x, weight, bias, no_bias=bias is None, num_hidden=self._units, flatten=self._flatten, name="fwd"
        )
        return y if self.act is None else self.act(y)

    def __repr__(self) -> str:
        units, inputs = self.weight.shape
        return f"{type(self).__name__}({inputs or None} -> {units}, {self.act or 'linear'})"


class Dropout(HybridBlock):
    """In training, zeroes a share `rate` of the values and scales up the rest. `axes` share one choice."""

    def __init__(self, rate: float, axes: tuple[int, ...] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._rate, self._axes = rate, axes

    @classic
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Dropout(x, p=self._rate, axes=self._axes, name="fwd") if self._rate > 0 else F.identity(x)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p = {self._rate}, axes={self._axes})"


class Embedding(HybridBlock):
    """Looks up a learnt vector for each index."""

    def __init__(
        self, input_dim: int, output_dim: int, dtype: Any = "float32", weight_initializer: Any = None,
        sparse_grad: bool = False, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(**kwargs)
        self._kwargs = {
            "input_dim": input_dim,
            "output_dim": output_dim,
            "dtype": dtype,
            "sparse_grad": sparse_grad,
        }
        self.weight = self.params.get(
            "weight",
            shape=(input_dim, output_dim),
            init=weight_initializer,
            dtype=dtype,
            allow_deferred_init=True,
            grad_stype="row_sparse" if sparse_grad else "default",
        )

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        self._kwargs["dtype"] = dtype

    @classic
    def hybrid_forward(self, F: Any, x: Any, weight: Any) -> Any:
        return F.Embedding(x, weight, name="fwd", **self._kwargs)

    def __repr__(self) -> str:
        return "{}({input_dim} -> {output_dim}, {dtype})".format(type(self).__name__, **self._kwargs)


class Flatten(HybridBlock):
    """Merges all axes but the first."""

    @classic
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.flatten(x)

    def __repr__(self) -> str:
        return type(self).__name__


def _name_of(function: str | Callable[..., Any]) -> str:
    if not isinstance(function, str):
        if not callable(function):
            raise ValueError(f"a lambda layer needs a function or an operator's name, not {function!r}")
        return getattr(function, "__name__", repr(function))
    if not hasattr(ndarray, function):
        raise ArgumentError(f"there is no operator called {function!r}")
    return function


class Lambda(Block):
    """A function of arrays, or the name of one in `mxnet.nd`, as a block."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)
        self._func_name = _name_of(function)
        self._func_impl = getattr(ndarray, function) if isinstance(function, str) else function

    def forward(self, *args: Any) -> Any:
        return self._func_impl(*args)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._func_name})"


class HybridLambda(HybridBlock):
    """A function of `F` and tensors, or an operator's name, as a hybrid block."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)
        self._func_name, self._func = _name_of(function), function

    def hybrid_forward(self, F: Any, x: Any, *args: Any) -> Any:
        return getattr(F, self._func)(x, *args) if isinstance(self._func, str) else self._func(F, x, *args)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._func_name})"
