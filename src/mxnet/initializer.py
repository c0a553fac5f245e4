"""First values for parameters."""

from __future__ import annotations

import json
import logging
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tensorkiln.core.errors import ArgumentError

from . import ndarray as nd
from . import registry
from .ndarray import NDArray


class InitDesc(str):
    """A parameter's name, with its symbol's attributes and the initializer to fall back on."""

    attrs: Mapping[str, Any]
    global_init: Any

    def __new__(cls, name: str, attrs: Mapping[str, Any] | None = None, global_init: Any = None) -> Self:
        desc = super().__new__(cls, name)
        desc.attrs, desc.global_init = attrs or {}, global_init
        return desc


# The method for each ending of a name.
_BY_SUFFIX = {
    "weight": "_init_weight", "bias": "_init_bias", "gamma": "_init_gamma", "beta": "_init_beta",
    "min": "_init_zero", "max": "_init_one",
    "weight_quantize": "_init_quantized_weight", "bias_quantize": "_init_quantized_bias",
    "moving_mean": "_init_zero", "moving_var": "_init_one",
    "moving_inv_var": "_init_zero", "moving_avg": "_init_zero",
}  # fmt: skip


def _root_mean_square(arr: NDArray) -> str:
    return str(nd.norm(arr).asscalar() / math.sqrt(arr.size))


class Initializer:
    """Fills arrays according to their names. Subclasses define `_init_weight`."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs
        self._verbose = False
        self._print_func: Callable[[NDArray], str] | None = None

    def set_verbosity(
        self, verbose: bool = False, print_func: Callable[[NDArray], str] | None = None
    ) -> Self:
        """Log each array that is filled, with what `print_func` says of it."""
        self._verbose, self._print_func = verbose, print_func or _root_mean_square
        return self

    def _verbose_print(self, desc: str, init: object, arr: NDArray) -> None:
        if self._verbose and self._print_func:
            logging.info("Initialized %s as %s: %s", desc, init, self._print_func(arr))

    def dumps(self) -> str:
        """JSON from which `create` makes an equal initializer."""
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=_plain)

    def __call__(self, desc: str, arr: NDArray) -> None:
        if not isinstance(desc, InitDesc):
            self._legacy_init(desc, arr)
            return
        if desc.global_init is None:
            desc.global_init = self
        if own := desc.attrs.get("__init__"):
            create(own)._init_weight(desc, arr)
            self._verbose_print(desc, own, arr)
        else:
            self._init_by_suffix(desc, arr)

    def _init_by_suffix(self, name: str, arr: NDArray) -> None:
        suffix = next((suffix for suffix in _BY_SUFFIX if name.endswith(suffix)), "default")
        getattr(self, _BY_SUFFIX.get(suffix, "_init_default"))(name, arr)
        self._verbose_print(name, suffix, arr)

    def _legacy_init(self, name: str, arr: NDArray) -> None:
        if not isinstance(name, str) or not isinstance(arr, NDArray):
            raise TypeError(f"an initializer takes a name and an NDArray, not {type(name)} and {type(arr)}")
        if name.startswith("upsampling"):
            self._init_bilinear(name, arr)
        elif name.startswith("stn_loc") and name.endswith("weight"):
            self._init_zero(name, arr)
        elif name.startswith("stn_loc") and name.endswith("bias"):
            self._init_loc_bias(name, arr)
        else:
            self._init_by_suffix(name, arr)

    def _init_bilinear(self, name: str, arr: NDArray) -> None:
        height, width = arr.shape[2:]
        radius = math.ceil(width / 2)
        centre = (2 * radius - 1 - radius % 2) / (2 * radius)
        rows, columns = (1 - np.abs(np.arange(n) / radius - centre) for n in (height, width))
        arr[:] = np.broadcast_to(np.outer(rows, columns), arr.shape)

    def _init_loc_bias(self, name: str, arr: NDArray) -> None:
        arr[:] = np.eye(2, 3).ravel()

    def _init_zero(self, name: str, arr: NDArray) -> None:
        arr[:] = 0

    def _init_one(self, name: str, arr: NDArray) -> None:
        arr[:] = 1

    _init_bias = _init_beta = _init_quantized_bias = _init_zero
    _init_gamma = _init_one

    def _init_quantized_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = nd.random.randint(-127, 127, arr.shape).astype(arr.dtype)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _init_weight")

    def _init_default(self, name: str, arr: NDArray) -> None:
        raise ValueError(
            f"no rule initializes {name}: its name does not end in weight, bias, gamma or beta. "
            "Give its variable an initializer, as in mx.sym.Variable(name, init=mx.init.Zero())"
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Initializer):
            return NotImplemented
        return type(self) is type(other) and self._kwargs == other._kwargs

    def __hash__(self) -> int:
        return hash(type(self))


def _plain(value: Any) -> Any:
    if isinstance(value, Initializer):
        return value.dumps()
    return (value.asnumpy() if isinstance(value, NDArray) else value).tolist()


register = registry.get_register_func(Initializer, "initializer")
alias = registry.get_alias_func(Initializer, "initializer")
create = registry.get_create_func(Initializer, "initializer")


def _fill_uniform(arr: NDArray, bound: float) -> None:
    arr[:] = nd.random.uniform(-bound, bound, arr.shape, ctx=arr.context).astype(arr.dtype, copy=False)


def _fill_normal(arr: NDArray, sigma: float) -> None:
    arr[:] = nd.random.normal(0, sigma, arr.shape, ctx=arr.context).astype(arr.dtype, copy=False)


class Load:
    """Takes values from a dict or a params file, and those that it lacks from `default_init`."""

    def __init__(self, param: Any, default_init: Any = None, verbose: bool = False) -> None:
        arrays = nd.load(param) if isinstance(param, str | os.PathLike) else param
        if not isinstance(arrays, dict):
            raise ArgumentError("Load needs arrays with names")
        self.param = {re.sub("^(arg|aux):", "", name): array for name, array in arrays.items()}
        self.default_init, self.verbose = default_init, verbose

    def __call__(self, name: str, arr: NDArray) -> None:
        stored = self.param.get(name)
        if stored is None:
            if self.default_init is None:
                raise ArgumentError(f"Load: {name} is not among the arrays, and there is no default_init")
            self.default_init(name, arr)
        elif stored.shape != arr.shape:
            raise ArgumentError(f"Load: {name} has shape {arr.shape}, but the stored one has {stored.shape}")
        else:
            arr[:] = stored
        if self.verbose:
            logging.info("Initialized %s by %s", name, "default" if stored is None else "loading")


class Mixed:
    """Uses the initializer of the first regular expression that matches the name."""

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Any]) -> None:
        if len(patterns) != len(initializers):
            raise ArgumentError(f"Mixed: {len(patterns)} patterns came with {len(initializers)} initializers")
        self.map = list(zip(map(re.compile, patterns), initializers, strict=True))

    def __call__(self, name: str, arr: NDArray) -> None:
        for pattern, initializer in self.map:
            if pattern.match(name):
                initializer(name, arr)
                return
        raise ValueError(f"Mixed: no pattern matches {name}; end the list with '.*' for a default")


@register
@alias("zeros")
class Zero(Initializer):
    """Weights of 0."""

    def __init__(self) -> None:
        super().__init__()

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = 0


@register
@alias("ones")
class One(Initializer):
    """Weights of 1."""

    def __init__(self) -> None:
        super().__init__()

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = 1


@register
class Constant(Initializer):
    """Weights of `value`, a number or an array."""

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = self.value


@register
class Uniform(Initializer):
    """Weights drawn evenly from -`scale` to `scale`."""

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = scale

    def _init_weight(self, name: str, arr: NDArray) -> None:
        _fill_uniform(arr, self.scale)


@register
class Normal(Initializer):
    """Weights drawn around 0 with standard deviation `sigma`."""

    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)
        self.sigma = sigma

    def _init_weight(self, name: str, arr: NDArray) -> None:
        _fill_normal(arr, self.sigma)


@register
class Orthogonal(Initializer):
    """`scale` times a random matrix with orthonormal rows or columns."""

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        super().__init__(scale=scale, rand_type=rand_type)
        self.scale, self.rand_type = scale, rand_type

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if self.rand_type not in ("uniform", "normal"):
            raise ValueError(f"Orthogonal: rand_type must be 'uniform' or 'normal', not {self.rand_type!r}")
        draw = nd.zeros((arr.shape[0], math.prod(arr.shape[1:])))
        (_fill_uniform if self.rand_type == "uniform" else _fill_normal)(draw, 1)
        left, _, right = np.linalg.svd(draw.asnumpy(), full_matrices=False)
        arr[:] = self.scale * (left if left.shape == draw.shape else right).reshape(arr.shape)


@register
class Xavier(Initializer):
    """Weights of scale `sqrt(magnitude / fan)`, where the fan is "in", "out" or their mean, "avg"."""

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)
        self.rnd_type, self.factor_type, self.magnitude = rnd_type, factor_type, float(magnitude)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if arr.ndim < 2:
            raise ValueError(f"Xavier needs at least two axes, but {name} has shape {arr.shape}")
        fan_out, fan_in = (n * math.prod(arr.shape[2:]) for n in arr.shape[:2])
        fan = {"in": fan_in, "out": fan_out, "avg": (fan_in + fan_out) / 2}.get(self.factor_type)
        if fan is None:
            raise ValueError(f"Xavier: factor_type must be 'avg', 'in' or 'out', not {self.factor_type!r}")
        if self.rnd_type not in ("uniform", "gaussian"):
            raise ValueError(f"Xavier: rnd_type must be 'uniform' or 'gaussian', not {self.rnd_type!r}")
        (_fill_uniform if self.rnd_type == "uniform" else _fill_normal)(arr, math.sqrt(self.magnitude / fan))


@register
class MSRAPrelu(Xavier):
    """He initialization, for rectifiers whose negative side has `slope`."""

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Bilinear(Initializer):
    """Filters with which a transposed convolution interpolates."""

    def __init__(self) -> None:
        super().__init__()

    def _init_weight(self, name: str, arr: NDArray) -> None:
        self._init_bilinear(name, arr)


@register
class LSTMBias(Initializer):
    """Zeros, except `forget_bias` for the forget gate."""

    def __init__(self, forget_bias: float = 1.0) -> None:
        super().__init__(forget_bias=forget_bias)
        self.forget_bias = forget_bias

    def _init_weight(self, name: str, arr: NDArray) -> None:
        hidden = arr.shape[0] // 4
        arr[:] = 0
        arr[hidden : 2 * hidden] = self.forget_bias


@register
class FusedRNN(Initializer):
    """Fills the flat parameter vector of the RNN operator gate by gate."""

    def __init__(
        self, init: Any, num_hidden: int, num_layers: int, mode: str, bidirectional: bool = False,
        forget_bias: float = 1.0,
    ) -> None:  # fmt: skip
        self._init = None if init is None else create(init)
        super().__init__(
            init=self._init and self._init.dumps(),
            num_hidden=num_hidden,
            num_layers=num_layers,
            mode=mode,
            bidirectional=bidirectional,
            forget_bias=forget_bias,
        )
        self._num_hidden, self._num_layers, self._mode = num_hidden, num_layers, mode
        self._bidirectional, self._forget_bias = bidirectional, forget_bias

    def _pieces(self, size: int) -> list[tuple[str, tuple[int, ...]]]:
        """The name and shape of each gate's weights and biases, in the order of the vector."""
        hidden, sides = self._num_hidden, "lr" if self._bidirectional else "l"
        gates = {"lstm": ("_i", "_f", "_c", "_o"), "gru": ("_r", "_z", "_o")}.get(self._mode, ("",))
        later = len(sides) * hidden
        per_row = size // (len(sides) * len(gates) * hidden)
        first = per_row - self._num_layers * (hidden + 2) - (self._num_layers - 1) * later
        blocks = [
            (f"{side}{layer}_{source}{gate}", width)
            for layer in range(self._num_layers)
            for side in sides
            for source, width in (("i2h", later if layer else first), ("h2h", hidden))
            for gate in gates
        ]
        weights: list[tuple[str, tuple[int, ...]]] = [(f"{stem}_weight", (hidden, n)) for stem, n in blocks]
        return weights + [(f"{stem}_bias", (hidden,)) for stem, _ in blocks]

    def _init_weight(self, name: str, arr: NDArray) -> None:
        fallback: Any = getattr(name, "global_init", None)
        start = 0
        for piece_name, shape in self._pieces(arr.size):
            piece = nd.zeros(shape, dtype=arr.dtype)
            if self._mode == "lstm" and piece_name.endswith("_f_bias"):
                piece[:] = self._forget_bias
            else:
                (self._init or fallback)(InitDesc(piece_name, global_init=fallback), piece)
            arr[start : start + piece.size] = piece.reshape(-1)
            start += piece.size
