"""The primitives that move elements, as ONNX nodes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....core import dtypes
from ....core.shapes import broadcast_shapes
from ....core.values import Shape
from ....graph.ir import Node
from ....ops.padding import EdgePad
from ....prims.broadcast import Broadcast
from ....prims.gather import CheckRange, Gather, Iota, Scatter
from ....prims.shape import Arrange, Permute, Reshape, StopGradient
from ....prims.slicing import Concat, Region, Slice, Split, UpdateSlice
from ....prims.weighted import GatherDot, WeightedGather
from ....prims.window import Fold, Unfold, Window
from .draft import FAR, Draft, Ref, lengths
from .table import rule


@rule(Arrange, StopGradient, CheckRange)
def _unchanged(draft: Draft, node: Node, x: Ref) -> Ref:
    return x


@rule(Reshape)
def _reshape(draft: Draft, node: Node, x: Ref) -> Ref:
    return draft.reshape(x, node.spec.shape)


@rule(Permute)
def _permute(draft: Draft, node: Node, x: Ref) -> Ref:
    prim: Any = node.op
    return draft.transpose(x, prim.order)


@rule(Broadcast)
def _broadcast(draft: Draft, node: Node, x: Ref) -> Ref:
    return draft.add("Expand", x, lengths(node.spec.shape))


@rule(Iota)
def _iota(draft: Draft, node: Node) -> Ref:
    return draft.cast(draft.count_to(node.spec.size), dtypes.int64, node.spec.dtype)


@rule(Concat)
def _concat(draft: Draft, node: Node, *parts: Ref) -> Ref:
    prim: Any = node.op
    return draft.add("Concat", *parts, axis=prim.axis)


@rule(Split)
def _split(draft: Draft, node: Node, x: Ref) -> Sequence[Ref]:
    prim: Any = node.op
    if draft.opset < 13:
        return [
            cut(draft, x, node.args[0].spec.shape, region) for region in prim.regions(node.args[0].spec.shape)
        ]
    return draft.several(len(prim.lengths), "Split", x, lengths(prim.lengths), axis=prim.axis)


def cut(draft: Draft, x: Ref, shape: Shape, region: Region) -> Ref:
    """Ends that reach the edge are left open, so that they hold for any length."""
    entries = []
    for axis, (picked, length) in enumerate(zip(region, shape, strict=True)):
        if not picked:
            entries.append((0, 0, axis, 1))
        elif picked != range(length):
            # Ranges of one position are equal whatever their steps, so a shared primitive may hold any.
            picked = picked if len(picked) > 1 else range(picked.start, picked.start + 1)
            forwards = picked.step > 0
            to_edge = not 0 <= picked[-1] + picked.step < length
            end = (FAR if forwards else -FAR) if to_edge else picked[-1] + (1 if forwards else -1)
            entries.append((picked.start, end, axis, picked.step))
    return draft.add("Slice", x, *map(lengths, zip(*entries, strict=True))) if entries else x


@rule(Slice)
def _slice(draft: Draft, node: Node, x: Ref) -> Ref:
    prim: Any = node.op
    return cut(draft, x, node.args[0].spec.shape, prim.region)


def _numbered(draft: Draft, shape: Shape) -> Ref:
    """Each element's position in row-major order."""
    return draft.reshape(draft.count_to(math.prod(shape)), shape)


@rule(UpdateSlice)
def _update_slice(draft: Draft, node: Node, x: Ref, new: Ref) -> Ref:
    prim: Any = node.op
    base, shape = node.args[0], node.spec.shape
    fill = getattr(base.args[0].op, "array", None) if isinstance(base.op, Broadcast) else None
    if fill is not None and fill.size == 1 and all(picked and picked.step == 1 for picked in prim.region):
        widths = [(picked.start, n - picked.stop) for picked, n in zip(prim.region, shape, strict=True)]
        return draft.pad(new, widths, fill.reshape(()))
    places = draft.reshape(cut(draft, _numbered(draft, shape), shape, prim.region), (-1, 1))
    return draft.reshape(
        draft.add("ScatterND", draft.reshape(x, (-1,)), places, draft.reshape(new, (-1,))), shape
    )


@rule(EdgePad)
def _edge_pad(draft: Draft, node: Node, x: Ref) -> Ref:
    prim: Any = node.op
    return draft.pad(x, prim.widths, mode="reflect" if prim.mirror else "edge")


def _index_tuples(draft: Draft, nodes: Sequence[Node], indices: Sequence[Ref]) -> Ref:
    shape = broadcast_shapes("index", *[node.spec.shape for node in nodes])
    columns = []
    for node, index in zip(nodes, indices, strict=True):
        index = draft.cast(index, node.spec.dtype, dtypes.int64)
        if node.spec.shape != shape:
            index = draft.add("Expand", index, lengths(shape))
        columns.append(draft.along("Unsqueeze", index, [len(shape)]))
    return draft.add("Concat", *columns, axis=len(shape))


@rule(Gather)
def _gather(draft: Draft, node: Node, x: Ref, *indices: Ref) -> Ref:
    if len(indices) > 1:
        return draft.add("GatherND", x, _index_tuples(draft, node.args[1:], indices))
    dtype = node.args[1].spec.dtype
    return draft.add(
        "Gather", x, draft.cast(indices[0], dtype, dtype if dtype == dtypes.int32 else dtypes.int64)
    )


@rule(Scatter)
def _scatter(draft: Draft, node: Node, x: Ref, new: Ref, *indices: Ref) -> Ref:
    prim: Any = node.op
    reduction = {"reduction": "add"} if prim.accumulate else {}
    return draft.add("ScatterND", x, _index_tuples(draft, node.args[2:], indices), new, **reduction)


def _windows(draft: Draft, x: Ref, shape: Shape, window: Window, fill: Ref | None = None) -> Ref:
    lead = len(shape) - window.rank
    x = draft.pad(x, ((0, 0),) * lead + window.padding, fill)
    for axis, count in enumerate(window.output("unfold", shape[lead:])):
        starts = draft.along(
            "Unsqueeze", draft.count_to(count * window.stride[axis], window.stride[axis]), [1]
        )
        places = draft.add("Add", starts, lengths(range(window.size[axis])) * window.dilation[axis])
        x = draft.add("Gather", x, places, axis=lead + 2 * axis)
    end = lead + 2 * window.rank
    return draft.transpose(x, [*range(lead), *range(lead, end, 2), *range(lead + 1, end, 2)])


@rule(Unfold)
def _unfold(draft: Draft, node: Node, x: Ref) -> Ref:
    prim: Any = node.op
    dtype = node.spec.dtype
    padded = dtypes.int32 if dtype == dtypes.bool_ else dtype
    return draft.cast(
        _windows(draft, draft.cast(x, dtype, padded), node.args[0].spec.shape, prim.window), padded, dtype
    )


@rule(Fold)
def _fold(draft: Draft, node: Node, taps: Ref) -> Ref:
    prim: Any = node.op
    shape, size = node.spec.shape, node.spec.size
    # Taps on the padding land in a spare element at the end.
    places = draft.reshape(_windows(draft, _numbered(draft, shape), shape, prim.window, lengths(-1)), (-1, 1))
    zeros = draft.add("Expand", np.zeros((), node.spec.dtype), lengths([size + 1]))
    sums = draft.add("ScatterND", zeros, places, draft.reshape(taps, (-1,)), reduction="add")
    return draft.reshape(draft.add("Slice", sums, lengths([0]), lengths([-1])), shape)


def _taps(draft: Draft, node: Node, source: Ref, index: Ref) -> tuple[Ref, Ref]:
    """The (batch, taps, points, channels) rows that `index` picks, and which taps are not left out."""
    batch, rows, channels = node.args[0].spec.shape
    index = draft.cast(index, node.args[2].spec.dtype, dtypes.int64)
    inside = draft.add("And", draft.add("Less", lengths(-1), index), draft.add("Less", index, lengths(rows)))
    index = draft.add("Add", index, draft.reshape(draft.count_to(batch * rows, rows), (-1, 1, 1)))
    # Taps that are left out read a spare row of zeros.
    table = draft.pad(draft.reshape(source, (-1, channels)), [(0, 1), (0, 0)])
    return draft.add("Gather", table, draft.add("Where", inside, index, lengths(-1))), inside


@rule(GatherDot)
def _gather_dot(draft: Draft, node: Node, source: Ref, points: Ref, index: Ref) -> Ref:
    taps, _ = _taps(draft, node, source, index)
    return draft.along(
        "ReduceSum", draft.add("Mul", taps, draft.along("Unsqueeze", points, [1])), [3], keepdims=0
    )


@rule(WeightedGather)
def _weighted_gather(draft: Draft, node: Node, source: Ref, weight: Ref, index: Ref) -> Ref:
    (taps, inside), dtype = _taps(draft, node, source, index), node.args[0].spec.dtype
    weight = draft.along("Unsqueeze", draft.add("Where", inside, weight, np.zeros((), dtype)), [3])
    return draft.along("ReduceSum", draft.add("Mul", taps, weight), [1], keepdims=0)
