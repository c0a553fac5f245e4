"""The primitives: looking bags up, the gradient of per-sample weights, and a fused optimizer step.

Each raises if an index or offset is wrong, before anything is written. They batch by a loop.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core import dtypes
from ...core.errors import ArgumentError, ShapeError
from ...core.primitive import Derivatives, Kept, Primitive
from ...core.values import Array, Spec, Value
from ..broadcast import zeros_like
from ..shape import reshape
from ..slicing import Concat, Update, slice_axis
from .layout import Bags, Run
from .optimizers import RULES, Settings, rounded_at_random, updated


def _looped(prim: Primitive[Value], size: int, args: Sequence[Value]) -> Value:
    shape, dtype = prim.infer(*[Spec(arg.shape[1:], arg.dtype) for arg in args])
    if size == 0:
        return zeros_like(Spec((0, *shape), dtype))

    def example(arg: Value, index: int) -> Value:
        index %= arg.shape[0]
        return reshape(slice_axis(arg, 0, range(index, index + 1)), arg.shape[1:])

    results = [prim(*[example(arg, index) for arg in args]) for index in range(size)]
    return Concat(0)(*[reshape(result, (1, *shape)) for result in results])


def _places(bags: Bags, run: Run) -> Array:
    """Where the bags of `run` are in the flat result."""
    width = bags.tables[run.table].format.width
    return (run.at + np.arange(run.count) * run.step)[:, None] + np.arange(width)


def _scaled(bags: Bags, run: Run, rows: Array, offsets: Array, weights: Array | None) -> Array:
    """A row for each index of `run`, times the share that it has in its bag."""
    if weights is not None:
        rows = rows * weights[run.span(offsets), None]
    if bags.pooling == "mean":
        lengths = run.lengths(offsets)
        rows = rows / lengths.repeat(lengths)[:, None].astype(np.float32)
    return rows


def _row_gradients(bags: Bags, run: Run, grad: Array, offsets: Array, weights: Array | None) -> Array:
    if bags.pooling == "none":
        return grad[run.span(offsets)]
    rows = grad.reshape(-1)[_places(bags, run)].repeat(run.lengths(offsets), 0)
    return _scaled(bags, run, rows, offsets, weights)


def _check_gradient(op: str, grad: Spec, shape: tuple[int, ...]) -> None:
    if grad != (expected := Spec(shape, dtypes.float32)):
        raise ShapeError(f"{op}: the gradient must be {expected}, not {grad}")


@dataclass(frozen=True)
class LookUpBags(Primitive[Value]):
    """`(storage, indices, offsets[, per-sample weights])` to float32. Empty bags give zeros."""

    bags: Bags

    def infer(self, storage: Spec, indices: Spec, offsets: Spec, weights: Spec | None = None) -> Spec:
        self.bags.check_storage(self.name, storage)
        return Spec(self.bags.result_shape(self.name, indices, offsets, weights), dtypes.float32)

    def reference(
        self, storage: Array, indices: Array, offsets: Array, weights: Array | None = None
    ) -> Array:
        bags, storage = self.bags, np.ascontiguousarray(storage)
        bags.check(indices, offsets)
        specs = [Spec(x.shape, x.dtype) for x in (indices, offsets)]
        out = np.zeros(bags.result_shape(self.name, *specs), np.float32)
        for run in bags.runs(len(offsets)):
            span, lengths = run.span(offsets), run.lengths(offsets)
            rows = bags.tables[run.table].read(storage, indices[span])
            if bags.pooling == "none":
                out[span] = rows
            elif len(rows):
                starts = (lengths.cumsum() - lengths)[lengths > 0]
                sums = np.add.reduceat(_scaled(bags, run, rows, offsets, weights), starts)
                out.reshape(-1)[_places(bags, run)[lengths > 0]] = sums
        return out

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept(range(3))

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [None, None, None, SampleWeightGrad(self.bags)(*args[:3], grad)]

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: Value) -> Value | None:
        return None if tangents[-1] is None else self(*args[:3], tangents[-1])

    def batch(self, size: int, *args: Value) -> Value:
        return _looped(self, size, args)


@dataclass(frozen=True)
class SampleWeightGrad(Primitive[Value]):
    """`(storage, indices, offsets, gradient of the pooled bags)` to that of the per-sample weights."""

    bags: Bags

    def infer(self, storage: Spec, indices: Spec, offsets: Spec, grad: Spec) -> Spec:
        weights = Spec(indices.shape, dtypes.float32)
        self.bags.check_storage(self.name, storage)
        _check_gradient(self.name, grad, self.bags.result_shape(self.name, indices, offsets, weights))
        return weights

    def reference(self, storage: Array, indices: Array, offsets: Array, grad: Array) -> Array:
        bags, storage, out = self.bags, np.ascontiguousarray(storage), np.zeros(len(indices), np.float32)
        bags.check(indices, offsets)
        for run in bags.runs(len(offsets)):
            rows = bags.tables[run.table].read(storage, indices[run.span(offsets)])
            out[run.span(offsets)] = (rows * _row_gradients(bags, run, grad, offsets, None)).sum(1)
        return out

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept(range(3))

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [None, None, None, LookUpBags(self.bags)(*args[:3], grad)]

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: Value) -> Value | None:
        return None if tangents[3] is None else self(*args[:3], tangents[3])

    def batch(self, size: int, *args: Value) -> Value:
        return _looped(self, size, args)


@dataclass(frozen=True)
class StepRows(Update):
    """`(storage, grad, indices, offsets, settings, step, seed[, per-sample weights], *earlier)` to storage.

    Each row that was looked up takes one step, on the sum of its gradients in the order of the indices.
    `step` counts from 1; it and `seed` are int32 scalars. `earlier` are results read from the old storage.
    They are not used: naming them puts their readers first in a graph, so that the step needs no copy.
    """

    bags: Bags
    optimizer: str
    weighted: bool = False
    # Whether float16 rows are rounded at random.
    stochastic: bool = False

    def infer(self, storage: Spec, grad: Spec, indices: Spec, offsets: Spec, *rest: Spec) -> Spec:
        self.bags.check_storage(self.name, storage)
        weights = rest[3] if self.weighted else None
        _check_gradient(self.name, grad, self.bags.result_shape(self.name, indices, offsets, weights))
        wanted = Spec((len(Settings._fields),), dtypes.float32), *[Spec((), dtypes.int32)] * 2
        if rest[:3] != wanted:
            raise ShapeError(f"{self.name}: settings, step and seed must be {wanted}, not {rest[:3]}")
        for table in self.bags.tables:
            moments = RULES[self.optimizer].moment_widths(table.format.width)
            plain = table.format.precision.startswith("float") and table.remapping is None
            if not plain or [count for _, count in table.moments] != moments:
                raise ArgumentError(f"{self.name}: table {table.name} is not laid out for {self.optimizer}")
        return storage

    def write(self, storage: Array, grad: Array, indices: Array, offsets: Array, *rest: Array) -> None:
        bags, dense = self.bags, np.ascontiguousarray(storage)
        bags.check(indices, offsets)
        settings, step, seed = Settings(*rest[0]), int(rest[1]), int(rest[2])
        weights, all_runs = rest[3] if self.weighted else None, bags.runs(len(offsets))
        for number in sorted(set(bags.features)):
            table, runs = bags.tables[number], [run for run in all_runs if run.table == number]
            used = np.concatenate([indices[run.span(offsets)] for run in runs])
            touched, slots = np.unique(used, return_inverse=True)
            sums = np.zeros((len(touched), table.format.width), np.float32)
            np.add.at(
                sums, slots, np.concatenate([_row_gradients(bags, r, grad, offsets, weights) for r in runs])
            )
            views = table.moment_views(dense)
            old = [view[touched] for view in views]
            rows, moments = updated(
                RULES[self.optimizer], table.read(dense, touched), sums, old, settings, step
            )
            if self.stochastic and table.format.precision == "float16":
                rows = rounded_at_random(rows, touched, number, step, seed)
            table.row_bytes(dense)[touched] = table.format.encode(rows)
            for view, moment in zip(views, moments, strict=True):
                view[touched] = moment
        if dense is not storage:
            storage[...] = dense

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept()

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [None] * len(args)

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: Value) -> Any:
        return None

    def batch(self, size: int, *args: Value) -> Value:
        return _looped(self, size, args)
