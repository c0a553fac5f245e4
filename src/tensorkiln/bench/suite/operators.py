"""Single operators, eagerly, forward and backward. All weights and float inputs but boxes get gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..contestants import megengine_dialect, torch_dialect
from ..dialects import Dialect, UnavailableError
from ..registry import Build, Case, Runner, Task, custom_workload

_MAP, _SEQUENCE, _BOXES = (64, 56, 56), (128, 512), 512


def _megengine(build: Build, trained: int, ours: bool, task: Task) -> Runner:
    case = build(d := megengine_dialect(task, ours), task.batch)
    inputs = list(map(d.tensor, case.inputs))
    variables = inputs[:trained] + [weight for layer in d.layers for weight in layer.parameters()]
    manager = d.package.autodiff.GradManager().attach(variables)
    gradient = functools.cache(lambda shape: d.tensor(d.normal(*shape)))

    def step() -> Any:
        for tensor in variables:
            tensor.grad = None
        with manager:
            out = case.function(*inputs)
            manager.backward(out, gradient(out.shape))
        d.package._full_sync()
        return out, inputs[0].grad

    return step


def _torch(build: Build, trained: int, task: Task) -> Runner:
    case = build(d := torch_dialect(task), task.batch)
    inputs = [d.tensor(x.astype(np.int64) if x.dtype == np.int32 else x) for x in case.inputs]
    variables = [x.requires_grad_() for x in inputs[:trained]]
    variables += [weight for layer in d.layers for weight in layer.parameters()]
    gradient = functools.cache(lambda shape: d.tensor(d.normal(*shape)))

    def step() -> Any:
        out = case.function(*inputs)
        return out, d.package.autograd.grad(out, variables, gradient(out.shape))[0]

    return step


def _operator(batch: int = 8, trained: int = 1, name: str = "") -> Callable[[Build], Build]:
    """`trained` says how many of the inputs, from the first, get a gradient."""

    def register(build: Build) -> Build:
        builders = {
            "torch": functools.partial(_torch, build, trained),
            "megengine": functools.partial(_megengine, build, trained, False),
            "eager": functools.partial(_megengine, build, trained, True),
        }
        custom_workload(name or build.__name__, "operators", builders, job="train", batch=batch)
        return build

    return register


def _vision(d: Dialect) -> Any:
    if d.name == "torch":
        raise UnavailableError("it has no such operator")
    return d.F.vision


@_operator()
def conv_transpose2d(d: Dialect, batch: int) -> Case:
    layer = d.adopt(d.M.ConvTranspose2d(64, 64, 4, stride=2, padding=1), weight=(64, 64, 4, 4), bias=(64,))
    return Case(layer, [d.normal(batch, *_MAP)])


@_operator(2)
def conv3d(d: Dialect, batch: int) -> Case:
    layer = d.adopt(d.M.Conv3d(32, 32, 3, padding=1), weight=(32, 32, 3, 3, 3), bias=(32,))
    return Case(layer, [d.normal(batch, 32, 16, 28, 28)])


def _interpolation(mode: str, d: Dialect, batch: int) -> Case:
    resize = (d.F if d.name == "torch" else d.F.nn).interpolate
    return Case(lambda x: resize(x, scale_factor=2, mode=mode), [d.normal(batch, *_MAP)])


for _mode in "nearest", "bilinear", "bicubic":
    _operator(name=f"interpolate_{_mode}")(functools.partial(_interpolation, _mode))


@_operator(trained=2)
def remap(d: Dialect, batch: int) -> Case:
    def sample(x: Any, xy: Any) -> Any:
        # It takes coordinates from -1 to 1.
        return d.F.grid_sample(x, xy * (2 / (side - 1)) - 1, "bilinear", "border", True)

    side = _MAP[2]
    flow = np.stack(np.meshgrid(range(side), range(side)), -1) + 2 * d.normal(batch, side, side, 2)
    inputs = [d.normal(batch, *_MAP), flow.astype(np.float32)]
    return Case(sample if d.name == "torch" else d.F.vision.remap, inputs)


@_operator()
def roi_align(d: Dialect, batch: int) -> Case:
    corners = np.sort(d.integers(100 * _MAP[2], _BOXES, 2, 2), 1).reshape(_BOXES, 4) / 100
    boxes = np.hstack([d.integers(batch, _BOXES, 1), corners]).astype(np.float32)
    return Case(functools.partial(_vision(d).roi_align, output_shape=7), [d.normal(batch, *_MAP), boxes])


@_operator(trained=2)
def correlation(d: Dialect, batch: int) -> Case:
    function = functools.partial(_vision(d).correlation, max_displacement=4, pad_size=4)
    # The first input's gradient is the one compared, and MegEngine's is right only for `data2`.
    return Case(lambda data2, data1: function(data1, data2), [d.normal(batch, *_MAP), d.normal(batch, *_MAP)])


@_operator()
def gather(d: Dialect, batch: int) -> Case:
    function = d.package.gather if d.name == "torch" else d.F.gather
    inputs = [d.normal(batch, *_MAP), d.integers(_MAP[0], batch, *_MAP)]
    return Case(lambda x, index: function(x, 1, index), inputs)


@_operator(trained=2)
def scatter(d: Dialect, batch: int) -> Case:
    function = d.package.scatter if d.name == "torch" else d.F.scatter
    x, new, keys = (d.normal(batch, *_MAP) for _ in range(3))
    shuffles = np.ascontiguousarray(keys.argsort(1, kind="stable"), np.int32)
    # MegEngine's scatter rebinds its first argument, so it gets a handle of its own.
    return Case(lambda x, new, index: function(x.reshape(x.shape), 1, index, new), [x, new, shuffles])


@_operator(32)
def gather_rows(d: Dialect, batch: int) -> Case:
    function = (d.F if d.name == "torch" else d.F.nn).embedding
    inputs = [d.normal(10_000, _SEQUENCE[1]), d.integers(10_000, batch, _SEQUENCE[0])]
    return Case(lambda table, index: function(index, table), inputs)


@_operator()
def group_norm(d: Dialect, batch: int) -> Case:
    return Case(d.adopt(d.M.GroupNorm(8, 64)), [d.normal(batch, *_MAP)])


@_operator(32)
def lstm_layer(d: Dialect, batch: int) -> Case:
    return Case(d.lstm(512, 512), [d.normal(batch, *_SEQUENCE)])


@_operator(32, trained=3)
def attention(d: Dialect, batch: int) -> Case:
    matrices, inputs = (
        [d.weights(512, 512) for _ in range(4)],
        [d.normal(batch, *_SEQUENCE) for _ in range(3)],
    )
    if d.name == "torch":
        d.adopt(layer := d.M.MultiheadAttention(512, 8, batch_first=True))
        layer.in_proj_weight.data = d.tensor(np.vstack(matrices[:3]))
        layer.out_proj.weight.data = d.tensor(matrices[3])
    else:
        d.adopt(layer := d.M.MultiHeadAttention(512, 8))
        flat = np.concatenate([*[matrix.T.ravel() for matrix in matrices], np.zeros(4 * 512, np.float32)])
        layer.io_weight_bias._reset(d.tensor(flat.reshape(layer.io_weight_bias.shape)))
    # Without the attention weights, PyTorch takes its fast path.
    return Case(lambda *qkv: layer(*qkv, need_weights=False)[0], inputs)
