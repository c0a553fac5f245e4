"""Layers as pure functions, for the workloads of function transforms: each framework's natural form."""

from __future__ import annotations

import functools
import importlib
import types
from collections.abc import Callable
from typing import Any

from ..contestants import megengine_dialect, torch_dialect
from ..dialects import UnavailableError
from ..registry import Task

Function = Callable[..., Any]


class Ops:
    """`func` has the transforms, and `F` has `linear`, `relu` and `tanh`."""

    func: Any
    F: Any
    tensor: Function
    compile: Function
    sqrt: Function
    at_least: Function
    group_norm: Function
    batch_norm: Function
    cross_entropy: Function
    # The axes of an image's height and width.
    pixels = (2, 3)

    def images(self, x: Any) -> Any:
        """From channels first to the framework's layout."""
        return x

    def conv(self, x: Any, filters: Any, bias: Any, stride: int) -> Any:
        return self.F.conv2d(x, filters, bias, stride, filters.shape[-1] // 2)

    def max_pool(self, x: Any) -> Any:
        return self.F.max_pool2d(x, 2)

    def weighted_sum(self, scales: Any, parts: Any) -> Any:
        return (scales @ parts.reshape(len(scales), -1)).reshape(parts.shape[1:])

    def repeat(self, step: Function, count: int, state: Any) -> Any:
        for _ in range(count):
            state = step(state)
        return state

    def map_networks(self, function: Function, *batches: Any) -> Any:
        """Map a function whose convolutions have filters, or gradients of them, for each example."""
        return self.func.vmap(function)(*batches)

    def gradient_of_mean(self, loss: Function, weights: Any, *batches: Any) -> Any:
        return self.func.grad(lambda w: self.func.vmap(functools.partial(loss, w))(*batches).mean())(weights)


class OurOps(Ops):
    def __init__(self, task: Task) -> None:
        d = megengine_dialect(task, ours=True)
        self.func, self.F, self.tensor, self.compile = d.func, d.F, d.tensor, d.func.compile
        self.sqrt, self.at_least, self.cross_entropy = d.F.sqrt, d.F.maximum, d.F.nn.cross_entropy
        self.group_norm = lambda x, groups, gain, offset: d.F.nn.group_norm(x, groups, True, gain, offset)
        self.batch_norm = lambda x, gain, offset: d.F.batch_norm(x, None, None, gain, offset, training=True)

    def conv(self, x: Any, filters: Any, bias: Any, stride: int) -> Any:
        return super().conv(x, filters, None if bias is None else bias.reshape(1, -1, 1, 1), stride)

    def weighted_sum(self, scales: Any, parts: Any) -> Any:
        return (parts * scales.reshape(-1, *[1] * (parts.ndim - 1))).sum(0)


class TorchOps(Ops):
    def __init__(self, task: Task) -> None:
        d = torch_dialect(task)
        self.torch, self.func, self.F = d.package, d.func, d.F
        self.tensor = lambda array: d.tensor(array.astype("int64") if array.dtype.kind == "i" else array)
        self.sqrt, self.at_least = d.package.sqrt, d.package.clamp_min
        self.group_norm, self.cross_entropy = d.F.group_norm, d.F.cross_entropy
        self.batch_norm = self._batch_norm

    def _batch_norm(self, x: Any, gain: Any, offset: Any) -> Any:
        """`F.batch_norm` is no faster, and in torch 2.13 its second derivative under `vmap` is off by 1%."""
        variance, mean = self.torch.var_mean(x, (0, 2, 3), correction=0, keepdim=True)
        return self.torch.addcmul(
            offset[:, None, None], x - mean, gain[:, None, None] * (variance + 1e-5).rsqrt()
        )


class JaxOps(Ops):
    """Images are channels-last, and loops are XLA's own, which keeps the compiled program small."""

    pixels = (1, 2)

    def __init__(self, task: Task) -> None:
        if task.device != "cpu":
            raise UnavailableError("it is timed on the CPU only")
        jax = self.func = importlib.import_module("jax")
        jnp, self.lax, self.tensor = jax.numpy, jax.lax, jax.device_put
        self.F = types.SimpleNamespace(linear=lambda x, w, b: x @ w.T + b, relu=jax.nn.relu, tanh=jnp.tanh)
        self.sqrt, self.at_least = jnp.sqrt, jnp.maximum
        self.group_norm = lambda x, groups, *affine: self._normalize(x, groups, (1, 2, 4), *affine)
        self.batch_norm = lambda x, *affine: self._normalize(x, x.shape[3], (0, 1, 2, 4), *affine)
        self.cross_entropy = lambda x, y: -jnp.take_along_axis(jax.nn.log_softmax(x), y[:, None], 1).mean()
        self.compile = self._compile

    def _compile(self, function: Function) -> Function:
        compiled = self.func.jit(function)
        return lambda *arguments: self.func.block_until_ready(compiled(*arguments))

    def _normalize(self, x: Any, groups: int, axes: tuple[int, ...], gain: Any, offset: Any) -> Any:
        parts = x.reshape(*x.shape[:3], groups, -1)
        parts = (parts - parts.mean(axes, keepdims=True)) * self.lax.rsqrt(
            parts.var(axes, keepdims=True) + 1e-5
        )
        return parts.reshape(x.shape) * gain + offset

    def images(self, x: Any) -> Any:
        return x.transpose(0, 2, 3, 1)

    def conv(self, x: Any, filters: Any, bias: Any, stride: int) -> Any:
        padding, layouts = [(filters.shape[-1] // 2,) * 2] * 2, ("NHWC", "OIHW", "NHWC")
        x = self.lax.conv_general_dilated(x, filters, (stride, stride), padding, dimension_numbers=layouts)
        return x if bias is None else x + bias

    def max_pool(self, x: Any) -> Any:
        return self.lax.reduce_window(x, -float("inf"), self.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    def repeat(self, step: Function, count: int, state: Any) -> Any:
        return self.lax.fori_loop(0, count, lambda _, state: step(state), state)

    def map_networks(self, function: Function, *batches: Any) -> Any:
        # Under `vmap` these become grouped convolutions, at which XLA is slow on a CPU.
        return self.lax.map(lambda each: function(*each), batches)

    def gradient_of_mean(self, loss: Function, weights: Any, *batches: Any) -> Any:
        grads = self.map_networks(functools.partial(self.func.grad(loss), weights), *batches)
        return {name: each.mean(0) for name, each in grads.items()}
