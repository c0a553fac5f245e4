"""Single kernels, and chains of elementwise work."""

from __future__ import annotations

from typing import Any

from ..dialects import Dialect
from ..registry import Case, workload


@workload("kernel", eval=(2048,))
def large_product(d: Dialect, batch: int) -> Case:
    return Case(d.linear(2048, 2048), [d.normal(batch, 2048)])


@workload("kernel", eval=(1,))
def thin_product(d: Dialect, batch: int) -> Case:
    return Case(d.linear(2048, 2048), [d.normal(batch, 2048)])


@workload("kernel", eval=(8,))
def conv5x5(d: Dialect, batch: int) -> Case:
    return Case(d.conv(64, 96, 5), [d.normal(batch, 64, 28, 28)])


@workload("kernel", eval=(8,))
def depthwise7x7(d: Dialect, batch: int) -> Case:
    return Case(d.conv(96, 96, 7, groups=96), [d.normal(batch, 96, 56, 56)])


@workload("kernel", eval=(8,))
def blur11x11(d: Dialect, batch: int) -> Case:
    return Case(d.conv(3, 3, 11, groups=3), [d.normal(batch, 3, 256, 256)])


@workload("elementwise", eval=(1024,))
def gated_chain(d: Dialect, batch: int) -> Case:
    def run(x: Any, y: Any) -> Any:
        gate = d.sigmoid(x + y)
        return gate * d.tanh(x * 0.5) + (1 - gate) * d.relu(y)

    return Case(run, [d.normal(batch, 1024), d.normal(batch, 1024)])


@workload("elementwise", eval=(4096,))
def normalized_softmax(d: Dialect, batch: int) -> Case:
    norm = d.layer_norm(768)
    return Case(lambda x, y: d.softmax(norm(x + y), 1), [d.normal(batch, 768), d.normal(batch, 768)])
