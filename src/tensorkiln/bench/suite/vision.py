"""Convolutional networks."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ..dialects import Dialect, Layer
from ..registry import Case, workload


def chain(*layers: Layer) -> Layer:
    def run(x: Any) -> Any:
        for layer in layers:
            x = layer(x)
        return x

    return run


def _unit(d: Dialect, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> Layer:
    return chain(d.conv(inputs, outputs, size, stride, groups), d.batch_norm(outputs))


def _residual(body: Layer, skip: Layer) -> Layer:
    return lambda x: body(x) + skip(x)


def _head(d: Dialect, width: int, classes: int) -> Layer:
    return chain(lambda x: d.mean(x, 2, 3), d.linear(width, classes))


def _stages(
    d: Dialect, inputs: int, widths: Sequence[int], depths: Sequence[int], expansion: int, groups: int = 1
) -> list[Layer]:
    layers = []
    for stage, (width, depth) in enumerate(zip(widths, depths, strict=True)):
        for stride in [2 if stage else 1] + [1] * (depth - 1):
            outputs = width * expansion
            if expansion > 1:
                body = [_unit(d, inputs, width, 1), d.relu, _unit(d, width, width, 3, stride, groups), d.relu]
                body.append(_unit(d, width, outputs, 1))
            else:
                body = [_unit(d, inputs, width, 3, stride), d.relu, _unit(d, width, width, 3)]
            skip = chain() if (stride, inputs) == (1, outputs) else _unit(d, inputs, outputs, 1, stride)
            layers += [_residual(chain(*body), skip), d.relu]
            inputs = outputs
    return layers


def _imagenet(d: Dialect, batch: int, depths: Sequence[int], expansion: int, groups: int = 1) -> Case:
    widths = [(128 if groups > 1 else 64) << stage for stage in range(4)]
    pool = functools.partial(d.max_pool, size=3, stride=2, padding=1)
    stem: list[Layer] = [_unit(d, 3, 64, 7, 2), d.relu, pool]
    body = _stages(d, 64, widths, depths, expansion, groups)
    return Case(chain(*stem, *body, _head(d, widths[-1] * expansion, 1000)), [d.normal(batch, 3, 224, 224)])


@workload("vision", eval=(128,), train=(64,))
def resnet20(d: Dialect, batch: int) -> Case:
    layers = [_unit(d, 3, 16, 3), d.relu, *_stages(d, 16, (16, 32, 64), (3, 3, 3), 1), _head(d, 64, 10)]
    return Case(chain(*layers), [d.normal(batch, 3, 32, 32)])


@workload("vision", eval=(1, 16), train=(16,))
def resnet18(d: Dialect, batch: int) -> Case:
    return _imagenet(d, batch, (2, 2, 2, 2), 1)


@workload("int8", name="resnet50_int8", int8=True)
@workload("vision", train=(4,))
def resnet50(d: Dialect, batch: int) -> Case:
    return _imagenet(d, batch, (3, 4, 6, 3), 4)


@workload("vision")
def resnext26(d: Dialect, batch: int) -> Case:
    """Grouped convolutions, with 4 to 32 channels in a group."""
    return _imagenet(d, batch, (2, 2, 2, 2), 2, 32)


@workload("int8", name="mobilenetv2_int8", int8=True)
@workload("vision", train=(8,))
def mobilenetv2(d: Dialect, batch: int) -> Case:
    layers, inputs = [_unit(d, 3, 32, 3, 2), d.relu6], 32
    stages = zip((16, 24, 32, 64, 96, 160, 320), (1, 2, 3, 4, 3, 3, 1), (1, 2, 2, 2, 1, 2, 1), strict=True)
    for outputs, depth, stride in stages:
        for index in range(depth):
            wide = inputs if outputs == 16 else 6 * inputs
            body = [_unit(d, inputs, wide, 1), d.relu6] if wide > inputs else []
            body += [
                _unit(d, wide, wide, 3, 1 if index else stride, wide),
                d.relu6,
                _unit(d, wide, outputs, 1),
            ]
            layers += [_residual(chain(*body), chain())] if index else body
            inputs = outputs
    layers += [_unit(d, inputs, 1280, 1), d.relu6, _head(d, 1280, 1000)]
    return Case(chain(*layers), [d.normal(batch, 3, 224, 224)])


@workload("vision", eval=(1,), train=(8,))
def oddnet(d: Dialect, batch: int) -> Case:
    """Channel counts and image sizes that fit no vector or tile, with 5x5 and dilated filters."""
    layers = [_unit(d, 3, 21, 5, 2), d.relu, _unit(d, 21, 37, 5), d.relu, _unit(d, 37, 75, 3, 2), d.relu]
    layers += [
        _unit(d, 75, 75, 5, 1, 75),
        d.relu,
        _unit(d, 75, 110, 1),
        d.relu,
        _unit(d, 110, 110, 3),
        d.relu,
    ]
    layers += [d.conv(110, 58, 3, dilation=2), d.relu, _head(d, 58, 13)]
    return Case(chain(*layers), [d.normal(batch, 3, 149, 131)])


@workload("vision")
def denoiser(d: Dialect, batch: int) -> Case:
    """A few layers on a large image."""
    body = [layer for inputs in (3, 48, 48, 48) for layer in (d.conv(inputs, 48, 3), d.relu)]
    return Case(_residual(chain(*body, d.conv(48, 3, 3)), chain()), [d.normal(batch, 3, 360, 640)])
