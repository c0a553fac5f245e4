"""Operators for the functions that are `exported_whole`.

Their primitives hold tables that fit one size, or read numbers, so no rule for those could do as well.
"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....core import dtypes
from ....core.shapes import replace_axis
from ....core.values import Handle, Shape, Spec, Tracer, Value
from ....ops import (
    distributions,
    indexing,
    norms,
    pooling,
    rearrange,
    recurrent,
    regions,
    sampling,
    varying_conv,
)
from ....ops.correlation import correlation
from ....ops.padding import constant_pad
from ....ops.random import Stream
from ....ops.resize import resize
from ....prims import elementwise as ew
from ....prims.broadcast import broadcast_to, full
from ....prims.gather import gather
from ....prims.pointwise import cast
from ....prims.ranking import TopK
from ....prims.shape import reshape
from ....prims.slicing import Concat, UpdateSlice
from ....prims.window import Window
from ..program import Var
from .exporter import Exported, Exporter, Rule, depends_on_inputs, rule
from .rules import geometry, grouped, pooled


def _knows_its_shapes(function: Rule) -> Rule:
    """Mark a rule that gives values, since the function that it replaces would have to read numbers."""
    function.knows_its_shapes = True  # type: ignore[attr-defined]
    return function


@rule(pooling.average_pool)
def _average_pool(e: Exporter, x: Value, window: Window, count_padding: bool) -> Var | None:
    return pooled(e, x, window, "AVERAGE" if count_padding else "AVERAGE_COUNT_EXCLUDE_PADDING")


@rule(pooling.adaptive_pool)
def _adaptive_pool(e: Exporter, op: str, x: Value, counts: Shape, average: bool) -> Var | None:
    return e.emit("AdaptivePooling", x, counts, mode="AVERAGE" if average else "MAX") if x.ndim == 4 else None


@rule(constant_pad)
def _constant_pad(e: Exporter, x: Value, widths: Sequence[tuple[int, int]], fill: float) -> Value:
    """The operators are the same at a size that needs no padding."""
    axes = list(zip(x.shape, widths, strict=True))
    filled = full(tuple(length + sum(pair) for length, pair in axes), fill, x.dtype)
    return UpdateSlice(tuple(range(before, before + length) for length, (before, _) in axes))(filled, x)


@rule(norms.group_norm)
def _group_norm(
    e: Exporter, op: str, x: Value, groups: int, weight: Value | None, bias: Value | None, eps: float
) -> Var | None:
    if x.ndim != 4 or (weight is None) != (bias is None):
        return None
    parameters = [cast(reshape(each, x.shape[1:2]), x.dtype) for each in (weight, bias) if each is not None]
    return e.emit("GroupNorm", x, *parameters, affine=bool(parameters), eps=eps, group=groups)


@rule(norms.local_response_norm)
def _local_response_norm(e: Exporter, x: Value, size: int, k: float, alpha: float, beta: float) -> Var | None:
    return e.emit("LRN", x, n=size, k=k, alpha=alpha, beta=beta) if x.ndim == 4 else None


@rule(resize)
def _resize(
    e: Exporter, x: Value, size: Shape, method: str, align_corners: bool = False
) -> Var | Value | None:
    if len(size) == 3 and method == "linear":
        return e.emit("Resize3D", x, size, format="NCDHW", align_corners=align_corners)
    if len(size) == 1:
        return rearrange.squeeze(
            resize(rearrange.expand_dims(x, (3,)), (*size, 1), method, align_corners), (3,)
        )
    if len(size) != 2 or (align_corners and method != "linear"):
        return None
    if not align_corners:
        return e.emit("Resize", x, size, imode=method.upper(), format="NCHW")
    # Only a warp can make the corners coincide.
    old, new = (np.array([lengths[1], lengths[0]], np.float32) for lengths in (x.shape[2:], size))
    scales = Concat(0)(ew.div(ew.sub(old, 1), ew.maximum(ew.sub(new, 1), 1)), np.ones(1, np.float32))
    matrix = ew.mul(np.eye(3, dtype=np.float32)[None], scales)
    return e.emit("WarpPerspective", x, e.emit("Broadcast", matrix, (x.shape[0], 3, 3)), size)


@rule(sampling.warp)
def _warp(
    e: Exporter,
    op: str,
    x: Value,
    matrix: Value,
    size: Shape,
    method: str,
    border: str,
    fill: float,
    last: bool,
) -> Var:
    settings = {"imode": method.upper(), "border_val": fill, "format": "NHWC" if last else "NCHW"}
    if matrix.shape[1] == 2:
        return e.emit("WarpAffine", x, matrix, size, border_mode=border.upper(), **settings)
    return e.emit("WarpPerspective", x, matrix, size, bmode=border.upper(), **settings)


@rule(sampling.remap)
def _remap(e: Exporter, x: Value, coordinates: Value, method: str, border: str, fill: float) -> Var:
    modes = {"imode": method.upper(), "border_type": border.upper()}
    return e.emit("Remap", x, coordinates, format="NCHW", scalar=fill, **modes)


@rule(regions.roi_align)
def _roi_align(
    e: Exporter,
    x: Value,
    boxes: Value,
    size: Shape,
    samples: Shape,
    scale: float,
    aligned: bool,
    average: bool,
) -> Var:
    names = "pooled_height", "pooled_width", "sample_height", "sample_width"
    sizes = dict(zip(names, size + samples, strict=True))
    mode = "AVERAGE" if average else "MAX"
    return e.emit("ROIAlign", x, boxes, mode=mode, spatial_scale=scale, offset=0.5 * aligned, **sizes)


@rule(regions.roi_pool)
def _roi_pool(e: Exporter, x: Value, boxes: Value, size: Shape, scale: float, average: bool) -> Var:
    return e.emit("ROIPooling", x, boxes, size, mode="AVERAGE" if average else "MAX", scale=scale)


@rule(regions.deformable_roi_pool)
def _deformable_roi_pool(
    e: Exporter,
    x: Value,
    boxes: Value,
    shifts: Value | None,
    size: Shape,
    parts: int,
    samples: int,
    scale: float,
) -> Var:
    moves = np.zeros((1, 2, *size), np.float32) if shifts is None else shifts
    sizes = {"pooled_h": size[0], "pooled_w": size[1], "part_size": parts, "sample_per_part": samples}
    kind = "DeformablePSROIPoolingForward"
    return e.emit(kind, x, boxes, moves, no_trans=shifts is None, spatial_scale=scale, **sizes)


@rule(correlation)
def _correlate(e: Exporter, first: Value, second: Value, *settings: int) -> Var:
    names = "kernel_size", "max_displacement", "stride1", "stride2", "pad_size", "is_multiply"
    return e.emit("CorrelationForward", first, second, **dict(zip(names, settings, strict=False)))


@rule(varying_conv.local_conv)
def _convolve_locally(e: Exporter, x: Value, weight: Value, window: Window) -> Var | None:
    params = geometry(window)
    return None if params is None else e.emit("GroupLocal", x, weight, **params)


@rule(varying_conv.deformable_conv)
def _convolve_deformed(
    e: Exporter, x: Value, weight: Value, offset: Value, mask: Value, window: Window, groups: int
) -> Var | None:
    params, (filters, sparse) = geometry(window, "dilate"), grouped(e, weight, groups)
    return (
        None
        if params is None
        else e.emit("DeformableConvForward", x, filters, offset, mask, **params, **sparse)
    )


@rule(varying_conv.region_restricted_conv)
def _convolve_in_regions(
    e: Exporter, x: Value, weight: Value, inner: Value, outer: Value, window: Window, groups: int
) -> Var | None:
    params, (filters, sparse) = geometry(window, "dilate"), grouped(e, weight, groups, always=True)
    if params is None:
        return None
    return e.emit("RegionRestrictedConvolution", x, filters, inner, outer, **params, **sparse)


@rule(recurrent.layers)
def _recurrent_layers(
    e: Exporter,
    cell: recurrent.Cell,
    x: Value,
    state: recurrent.State,
    weights: Sequence[Sequence[recurrent.Weights]],
    between: Any = None,
    lengths: Value | None = None,
) -> tuple[Var, Sequence[Var]] | None:
    cells = [own for directions in weights for own in directions]
    given = {tuple(part is not None for part in own[2:]) for own in cells}
    if (
        cell == "gru"
        or between
        or lengths is not None
        or (given - {(True, True, False)} and given != {(False,) * 3})
    ):
        return None
    size = state[0].shape[2]
    flat = Concat(0)(*[rearrange.flatten(part) for own in cells for part in own if part is not None])
    flat = rearrange.reshaper(flat.shape, (recurrent.GATES[cell] * size, -1))(flat)
    params = {"num_layers": len(weights), "bidirectional": len(weights[0]) == 2, "hidden_size": size}
    params["bias"] = cells[0].input_bias is not None
    modes = {} if cell == "lstm" else {"nonlineMode": cell.upper()}
    kind = "LSTMForward" if cell == "lstm" else "RNNForward"
    out, *last, _ = e.emit_all(kind, x, *state, flat, fwd_mode="INFERENCE", **params, **modes)
    return out, last


@rule(rearrange.diagonal)
def _diagonal(e: Exporter, x: Value, offset: int) -> Var:
    return e.emit("Diag", x, k=offset)


def _drawn(e: Exporter, kind: str, stream: Stream, shape: Shape, *parameters: Value) -> Value:
    spread = [broadcast_to(cast(parameter, dtypes.float32), shape) for parameter in parameters]
    return e.value(e.emit(kind, *spread, seed=stream.next_bits()), Spec(shape, dtypes.float32))


@rule(distributions.gamma)
@_knows_its_shapes
def _gamma(e: Exporter, stream: Stream, alpha: Value, shape: Shape) -> Value:
    return cast(_drawn(e, "GammaRNG", stream, shape, alpha, np.ones((), np.float32)), alpha.dtype)


@rule(distributions.beta)
@_knows_its_shapes
def _beta(e: Exporter, stream: Stream, a: Value, b: Value, shape: Shape) -> Value:
    return cast(_drawn(e, "BetaRNG", stream, shape, a, b), a.dtype)


@rule(distributions.poisson)
@_knows_its_shapes
def _poisson(e: Exporter, stream: Stream, rate: Value, shape: Shape) -> Value:
    return cast(_drawn(e, "PoissonRNG", stream, shape, rate), rate.dtype)


@rule(indexing.nonzero)
@_knows_its_shapes
def _nonzero(e: Exporter, mask: Value) -> list[Value] | None:
    if not isinstance(mask, Exported) or not depends_on_inputs(mask.var):
        return None
    found = e.emit_all("CondTake", cast(mask, dtypes.int32), mask, val=1.0)[1]
    flat: Value = e.value(found, Spec((e.selection_length(mask.var),), dtypes.int32))
    inner: list[Value] = []
    for length in mask.shape[:0:-1]:
        inner.append(ew.fmod(flat, length))
        flat = ew.floor_div(flat, length)
    return [flat, *inner[::-1]]


@rule(regions.suppress_overlaps)
@_knows_its_shapes
def _suppress(
    e: Exporter, boxes: Value, scores: Value, threshold: float, limit: int | None = None
) -> Value | None:
    if boxes.shape[1:] != (4,) or scores.shape != boxes.shape[:1] or (limit is not None and limit < 1):
        return None
    if limit is None:
        e.unsupported.add("nms without max_output")
    order = TopK(scores.shape[0], True)(scores)
    batch = e.emit("Reshape", gather(boxes, order), (1, *boxes.shape))
    kept, count = e.emit_all("NMSKeepMGB", batch, iou_thresh=threshold, max_output=limit or 1)
    row = e.emit("AxisAddRemove", kept, desc=((1, 0),))
    chosen = e.emit("Subtensor", row, count, items=((0, False, True, False, False),))
    return gather(order, e.value(chosen, Spec((e.selection_length(kept),), dtypes.int32)))


@rule(indexing.take)
@_knows_its_shapes
def _take(e: Exporter, x: Value, index: Sequence[Any]) -> Value | None:
    """Slices keep their open and negative ends, and so fit every length."""
    if not x.ndim or any(isinstance(item, np.ndarray | Tracer) for item in index):
        return None
    items: list[tuple[Any, ...]] = []
    operands: list[Any] = []
    plain, axis, open_length = list(index), 0, None
    for at, item in enumerate(index):
        if item is ...:
            axis += x.ndim - sum(other is not None and other is not ... for other in index)
        elif item is not None:
            bounds = (
                (item.start, item.stop, item.step, None) if type(item) is slice else (None, None, None, item)
            )
            given = [_bound(bound) for bound in bounds if bound is not None]
            if given:
                items.append((axis, *[bound is not None for bound in bounds]))
                operands += given
            if computed := [bound for bound in given if isinstance(bound, Exported)]:
                if open_length or len(index) != at + 1 or ... in index or None in index:
                    return None
                plain[at], open_length = slice(None), e.selection_length(computed[0].var)
                open_axis = sum(type(other) is slice for other in index[:at])
            axis += 1
    shape = e.shapes_of(indexing.take, x, plain).shape
    if open_length:
        shape = replace_axis(shape, open_axis, open_length)
    var = e.emit("Subtensor", x, *operands, items=tuple(items)) if items else e.var(x)
    if None in index:
        places = _new_axes(x, index)
        var = e.emit(
            "AxisAddRemove", var, desc=tuple((0, place) for place in places[len(places) == len(shape) :])
        )
    return e.value(var, Spec(shape, x.dtype))


def _new_axes(x: Value, index: Sequence[Any]) -> list[int]:
    """Where the result of a basic index has the axes that None inserts."""
    places, at = [], 0
    for item in index:
        if item is None:
            places.append(at)
        if item is ...:
            at += x.ndim - sum(other is not None and other is not ... for other in index)
        elif item is None or type(item) is slice:
            at += 1
    return places


def _bound(bound: Any) -> Value | list[int]:
    """An end of a slice: as a value if the inputs decide it, and otherwise as a number."""
    if isinstance(bound, Handle) and isinstance(bound.value, Exported) and depends_on_inputs(bound.value.var):
        return cast(bound.value, dtypes.int32)
    return [max(-(1 << 31) + 1, min(operator.index(bound), (1 << 31) - 1))]
