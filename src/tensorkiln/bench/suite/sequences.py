"""Transformers, an LSTM and a small perceptron."""

from __future__ import annotations

from typing import Any

from ..dialects import Dialect, Layer
from ..registry import Case, workload
from .vision import chain


def _encoder_layer(d: Dialect, shape: tuple[int, int, int], heads: int) -> Layer:
    batch, length, width = shape
    *projections, output = (d.linear(width, width) for _ in range(4))
    feed_forward = chain(d.linear(width, 4 * width), d.gelu, d.linear(4 * width, width))
    first_norm, second_norm = d.layer_norm(width), d.layer_norm(width)

    def run(x: Any) -> Any:
        q, k, v = (d.permute(f(x).reshape((batch, length, heads, -1)), 0, 2, 1, 3) for f in projections)
        x = first_norm(x + output(d.permute(d.attend(q, k, v, width // heads), 0, 2, 1, 3).reshape(shape)))
        return second_norm(x + feed_forward(x))

    return run


def _encoder(d: Dialect, shape: tuple[int, int, int], heads: int, depth: int) -> Case:
    layers = [_encoder_layer(d, shape, heads) for _ in range(depth)]
    return Case(chain(*layers, lambda x: d.mean(x, 1)), [d.normal(*shape)])


@workload("transformer", train=(8,))
def encoder(d: Dialect, batch: int) -> Case:
    return _encoder(d, (batch, 128, 384), 12, 6)


@workload("transformer")
def long_encoder(d: Dialect, batch: int) -> Case:
    return _encoder(d, (batch, 2048, 256), 4, 2)


@workload("recurrent", eval=(1, 32), train=(32,))
def lstm(d: Dialect, batch: int) -> Case:
    layers = d.lstm(128, 256), d.lstm(256, 256), lambda x: d.mean(x, 1), d.linear(256, 10)
    return Case(chain(*layers), [d.normal(batch, 64, 128)])


@workload("perceptron", eval=(32,), train=(32,))
def mlp(d: Dialect, batch: int) -> Case:
    """So small that the cost of calls is all there is."""
    return Case(
        chain(d.linear(32, 64), d.relu, d.linear(64, 64), d.relu, d.linear(64, 10)), [d.normal(batch, 32)]
    )
