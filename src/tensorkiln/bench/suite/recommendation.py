"""A recommendation model."""

from __future__ import annotations

from typing import Any

from ..dialects import Dialect
from ..registry import Case, workload
from .vision import chain


@workload("recommendation", eval=(512,), train=(512,))
def dlrm(d: Dialect, batch: int) -> Case:
    """Eight features look up bags of four rows in one plain table, and meet the dense features in pairs."""
    features, rows, width = 8, 20_000, 64
    table = d.embedding(rows, width)
    bottom = chain(d.linear(13, 512), d.relu, d.linear(512, 256), d.relu, d.linear(256, width), d.relu)
    top = chain(
        d.linear(width + (features + 1) ** 2, 512), d.relu, d.linear(512, 256), d.relu, d.linear(256, 2)
    )

    def run(dense: Any, indices: Any) -> Any:
        summary = bottom(dense)
        vectors = d.concat([summary.reshape((batch, 1, width)), d.mean(table(indices), 2)], 1)
        return top(d.concat([summary, d.matmul(vectors, vectors, True).reshape((batch, -1))], 1))

    return Case(run, [d.normal(batch, 13), d.integers(rows, batch, features, 4)])
