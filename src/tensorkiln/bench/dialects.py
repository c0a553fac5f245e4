"""One vocabulary for writing a network, spoken to MegEngine, PyTorch or Gluon.

Layers draw their weights from one seeded stream as they are made, so every framework gets the same ones.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Layer = Callable[..., Any]


class UnavailableError(Exception):
    """This contestant cannot run this workload. That is no failure."""


class Dialect:
    """`name` is "megengine", "torch" or "mxnet". `M` and `F` are its packages of layers and of functions."""

    name: str
    package: Any
    M: Any
    F: Any

    def __init__(self) -> None:
        self.layers: list[Any] = []
        self._weights, self._inputs = np.random.RandomState(0), np.random.RandomState(1)

    def normal(self, *shape: int) -> Any:
        """An input array."""
        return self._inputs.standard_normal(shape).astype(np.float32)

    def integers(self, stop: int, *shape: int) -> Any:
        return self._inputs.randint(0, stop, shape).astype(np.int32)

    def weights(self, *shape: int) -> Any:
        """An array whose rows keep the size of a signal about the same. A vector is a small bias."""
        bound = math.sqrt(4.5 / math.prod(shape[1:])) if len(shape) > 1 else 0.02
        return self._weights.uniform(-bound, bound, shape).astype(np.float32)

    def adopt(self, layer: Any, **shapes: Sequence[int]) -> Layer:
        """Make one of the framework's layers part of the network, and fill the weights that are named."""
        self.layers.append(layer)
        for name, shape in shapes.items():
            self._assign(layer, name, self.weights(*shape))
        return layer  # type: ignore[no-any-return]

    def _assign(self, layer: Any, name: str, array: Any) -> None:
        raise NotImplementedError

    def tensor(self, array: Any) -> Any:
        raise NotImplementedError

    def conv(
        self, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1, dilation: int = 1
    ) -> Layer:
        """A square convolution with no bias, padded to keep the size."""
        layer = self.M.Conv2d(inputs, outputs, size, stride, size // 2 * dilation, dilation, groups, False)
        return self.adopt(layer, weight=(outputs, inputs // groups, size, size))

    def linear(self, inputs: int, outputs: int) -> Layer:
        return self.adopt(self.M.Linear(inputs, outputs), weight=(outputs, inputs), bias=(outputs,))

    def embedding(self, rows: int, width: int) -> Layer:
        return self.adopt(self.M.Embedding(rows, width), weight=(rows, width))

    def batch_norm(self, channels: int) -> Layer:
        return self.adopt(self.M.BatchNorm2d(channels))

    def layer_norm(self, width: int) -> Layer:
        return self.adopt(self.M.LayerNorm(width))

    def lstm(self, inputs: int, width: int) -> Layer:
        """Maps (batch, time, inputs) to (batch, time, width)."""
        layer = self._lstm(inputs, width)
        gates = 4 * width
        self.adopt(
            layer, weight_ih=(gates, inputs), weight_hh=(gates, width), bias_ih=(gates,), bias_hh=(gates,)
        )
        return lambda x: out[0] if isinstance(out := layer(x), tuple) else out

    def _lstm(self, inputs: int, width: int) -> Any:
        return self.M.LSTM(inputs, width, batch_first=True)

    def max_pool(self, x: Any, size: int, stride: int, padding: int = 0) -> Any:
        return self.F.max_pool2d(x, size, stride, padding)

    def relu(self, x: Any) -> Any:
        return self.F.relu(x)

    def relu6(self, x: Any) -> Any:
        return self.F.relu6(x)

    def gelu(self, x: Any) -> Any:
        return self.F.gelu(x)

    def sigmoid(self, x: Any) -> Any:
        return self.F.sigmoid(x)

    def tanh(self, x: Any) -> Any:
        return self.F.tanh(x)

    def softmax(self, x: Any, axis: int) -> Any:
        return self.F.softmax(x, axis)

    def mean(self, x: Any, *axes: int) -> Any:
        return x.mean(axes)

    def permute(self, x: Any, *order: int) -> Any:
        return x.transpose(order)

    def concat(self, parts: Sequence[Any], axis: int) -> Any:
        return self.F.concat(parts, axis)

    def matmul(self, a: Any, b: Any, transpose_b: bool = False) -> Any:
        """A product of matrices, or of batches of them with one shape."""
        return self.F.matmul(a, b, transpose_b=transpose_b)

    def attend(self, queries: Any, keys: Any, values: Any, features: int) -> Any:
        return self.matmul(self.softmax(self.matmul(queries, keys, True) * features**-0.5, 3), values)

    @property
    def func(self) -> Any:
        """The package of function transforms."""
        raise UnavailableError("it has no function transforms")


class MegEngine(Dialect):
    name = "megengine"

    def __init__(self, ours: bool) -> None:
        super().__init__()
        self.package, self._ours = importlib.import_module("megengine"), ours
        self.M, self.F = self.package.module, self.package.functional

    def _assign(self, layer: Any, name: str, array: Any) -> None:
        (parameter,) = [found for key, found in layer.named_parameters() if key.split(".")[-1] == name]
        parameter._reset(self.tensor(array.reshape(parameter.shape)))

    def lstm(self, inputs: int, width: int) -> Layer:
        # The four weights lie end to end in one parameter.
        layer = self.adopt(self._lstm(inputs, width))
        parts = [self.weights(4 * width, *rest).ravel() for rest in ([inputs], [width], [], [])]
        self._assign(layer, "_flatten_weights", np.concatenate(parts))
        return lambda x: layer(x)[0]

    def tensor(self, array: Any) -> Any:
        return self.package.Tensor(array)

    @property
    def func(self) -> Any:
        return importlib.import_module("tensorkiln.func") if self._ours else super().func


class Torch(Dialect):
    name = "torch"

    def __init__(self, device: str = "cpu") -> None:
        super().__init__()
        self.package, self.device = importlib.import_module("torch"), device
        self.M, self.F = self.package.nn, self.package.nn.functional

    def _assign(self, layer: Any, name: str, array: Any) -> None:
        (parameter,) = [found for key, found in layer.named_parameters() if key.removesuffix("_l0") == name]
        parameter.data.copy_(self.package.from_numpy(array))

    def tensor(self, array: Any) -> Any:
        return self.package.from_numpy(array).to(self.device)

    def permute(self, x: Any, *order: int) -> Any:
        return x.permute(order)

    def concat(self, parts: Sequence[Any], axis: int) -> Any:
        return self.package.cat(list(parts), axis)

    def matmul(self, a: Any, b: Any, transpose_b: bool = False) -> Any:
        return a @ (b.transpose(-1, -2) if transpose_b else b)

    def attend(self, queries: Any, keys: Any, values: Any, features: int) -> Any:
        return self.F.scaled_dot_product_attention(queries, keys, values)

    @property
    def func(self) -> Any:
        return self.package.func


class Gluon(Dialect):
    """`F` is `mx.nd`, or `mx.sym` while a block is hybridized."""

    name = "mxnet"

    def __init__(self) -> None:
        super().__init__()
        self.package = importlib.import_module("mxnet")
        self.M, self.F = self.package.gluon.nn, self.package.nd

    def adopt(self, layer: Any, **shapes: Sequence[int]) -> Layer:
        layer.initialize()
        return super().adopt(layer, **shapes)

    def _assign(self, layer: Any, name: str, array: Any) -> None:
        kind, _, source = name.partition("_")
        ending = f"{source[0]}2h_{kind}" if source else kind
        (parameter,) = [found for key, found in layer.collect_params().items() if key.endswith(ending)]
        parameter.set_data(self.tensor(array))

    def tensor(self, array: Any) -> Any:
        return self.package.nd.array(array)

    def conv(
        self, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1, dilation: int = 1
    ) -> Layer:
        padding = size // 2 * dilation
        layer = self.M.Conv2D(
            outputs, size, stride, padding, dilation, groups, use_bias=False, in_channels=inputs
        )
        return self.adopt(layer, weight=(outputs, inputs // groups, size, size))

    def linear(self, inputs: int, outputs: int) -> Layer:
        layer = self.M.Dense(outputs, flatten=False, in_units=inputs)
        return self.adopt(layer, weight=(outputs, inputs), bias=(outputs,))

    def batch_norm(self, channels: int) -> Layer:
        return self.adopt(self.M.BatchNorm(in_channels=channels))

    def layer_norm(self, width: int) -> Layer:
        return self.adopt(self.M.LayerNorm(in_channels=width))

    def _lstm(self, inputs: int, width: int) -> Any:
        return self.package.gluon.rnn.LSTM(width, layout="NTC", input_size=inputs)

    def max_pool(self, x: Any, size: int, stride: int, padding: int = 0) -> Any:
        return self.F.Pooling(
            x, kernel=(size,) * 2, stride=(stride,) * 2, pad=(padding,) * 2, pool_type="max"
        )

    def relu6(self, x: Any) -> Any:
        return self.F.clip(x, 0, 6)

    def gelu(self, x: Any) -> Any:
        return self.F.LeakyReLU(x, act_type="gelu")

    def softmax(self, x: Any, axis: int) -> Any:
        return self.F.softmax(x, axis=axis)

    def mean(self, x: Any, *axes: int) -> Any:
        return x.mean(axis=axes)

    def permute(self, x: Any, *order: int) -> Any:
        return x.transpose(axes=order)

    def concat(self, parts: Sequence[Any], axis: int) -> Any:
        return self.F.concat(*parts, dim=axis)

    def matmul(self, a: Any, b: Any, transpose_b: bool = False) -> Any:
        return self.F.linalg.gemm2(a, b, transpose_b=transpose_b)
