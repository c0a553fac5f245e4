"""Resizing and sampling images, and the operators of detectors."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ....core import dtypes
from ....core.errors import ShapeError
from ....core.shapes import check_axis, replace_axis
from ....core.values import Array, Value, concrete
from ....ops import sampling
from ....ops.rearrange import concat
from ....ops.resize import resize
from ....prims import elementwise as ew
from ....prims.boxes import Suppress
from ....prims.broadcast import full
from ....prims.elementwise import add, mul, sub, where
from ....prims.pointwise import cast
from ....prims.reduce import Max
from ....prims.shape import move_axis, reshape
from ....prims.weighted import weighted_gather
from .indexing import take_along
from .table import choose, integers, number, operator

# Beyond this, the tables of one axis alone would take gigabytes.
MAX_RESIZED_LENGTH = 1 << 24

_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True, slots=True)
class _Axis:
    """`scale` is as the model gives it, so `old * scale` may be a little more than `new`."""

    old: int
    new: int
    scale: float
    region: tuple[float, float]

    def sources(self, transformation: str) -> Array:
        """Where the centre of each new element lies among the old ones."""
        x, exact, (start, end) = np.arange(self.new, dtype=float), self.old * self.scale, self.region
        centred = (x + 0.5) / self.scale - 0.5
        along = x / (self.new - 1) if self.new > 1 else x + 0.5
        forms = {
            "half_pixel": centred,
            "half_pixel_symmetric": centred + self.old / 2 * (1 - self.new / exact),
            "pytorch_half_pixel": centred if self.new > 1 else x,
            "align_corners": x * (self.old - 1) / max(self.new - 1, 1),
            "asymmetric": x / self.scale,
            "tf_half_pixel_for_nn": centred + 0.5,
            "tf_crop_and_resize": (start + along * (end - start)) * (self.old - 1),
        }
        return choose("coordinate_transformation_mode", transformation, forms)


def _filter(
    axis: _Axis, sources: Array, slope: float | None, antialias: int, inside_only: int
) -> tuple[Array, Array]:
    """The (taps, new) weights and positions of a linear filter, or of a cubic one with that `slope`."""
    shrink = min(axis.scale, 1.0) if antialias else 1.0
    reach = math.ceil((1 if slope is None else 2) / shrink)
    index = np.floor(sources) + np.arange(1 - reach, reach + 1)[:, None]
    d = np.abs(index - sources) * shrink
    if slope is None:
        weight = np.maximum(1 - d, 0)
    else:
        near, far = ((slope + 2) * d - (slope + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * slope
        weight = np.where(d <= 1, near, np.where(d < 2, far, 0))
    if inside_only:
        weight = weight * ((index >= 0) & (index < axis.old))
    total = weight.sum(0)
    return weight / np.where(total == 0, 1, total), np.clip(index, 0, axis.old - 1).astype(dtypes.int32)


def _filtered(x: Value, axis: int, weight: Array, index: Array) -> Value:
    rows = reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))
    rows = weighted_gather(rows, weight.astype(x.dtype)[None], index[None])
    return reshape(rows, replace_axis(x.shape, axis, index.shape[1]))


def _axes(
    x: Value,
    listed: Sequence[int],
    roi: Value | None,
    scales: Sequence[float],
    sizes: Sequence[int],
    policy: str,
) -> dict[int, _Axis]:
    listed = [check_axis("resize", axis, x.shape) for axis in listed or range(x.ndim)]
    olds = [x.shape[axis] for axis in listed]
    ends = [0.0] * len(listed) + [1.0] * len(listed) if roi is None else concrete(roi).tolist()
    regions = list(zip(ends[: len(listed)], ends[len(listed) :], strict=True))
    if sizes:
        scales = [new / old for new, old in zip(sizes, olds, strict=True)]
        common = choose(
            "keep_aspect_ratio_policy",
            policy,
            {"stretch": None, "not_larger": min(scales), "not_smaller": max(scales)},
        )
        if common is not None:
            scales, sizes = [common] * len(olds), [int(common * old + 0.5) for old in olds]
    else:
        # Scales are float32, and the product must round as they do: 10 * 0.7 is 7.
        sizes = [int(np.float32(old) * np.float32(scale)) for old, scale in zip(olds, scales, strict=True)]
    if not all(0 < size <= MAX_RESIZED_LENGTH for size in sizes):
        raise ShapeError(f"cannot resize to {tuple(sizes)}; lengths must be from 1 to {MAX_RESIZED_LENGTH}")
    return dict(zip(listed, map(_Axis, olds, sizes, scales, regions), strict=True))


def _as_engine_resize(
    x: Value, axes: dict[int, _Axis], mode: str, transformation: str, rounding: str
) -> Value | None:
    """The usual ways of resizing images, which the engine does in fewer passes and other formats know."""
    if x.ndim != 4 or x.dtype not in dtypes.FLOATS or min(axes, default=0) < 2:
        return None
    size = tuple(axes[axis].new if axis in axes else x.shape[axis] for axis in (2, 3))
    if mode == "nearest":
        whole = all(axis.scale.is_integer() for axis in axes.values())
        return (
            resize(x, size, mode) if whole and (transformation, rounding) == ("asymmetric", "floor") else None
        )
    exact = all(axis.new > 1 and math.isclose(axis.old * axis.scale, axis.new) for axis in axes.values())
    if exact and transformation in ("half_pixel", "pytorch_half_pixel", "align_corners"):
        return resize(x, size, mode, transformation == "align_corners")
    return None


@operator("Resize", "Upsample")
def _resize(
    x: Value,
    *operands: Value | None,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    scales: Sequence[float] = (),
    opset: int,
) -> Value:
    transformation = coordinate_transformation_mode
    if opset < 11:
        operands, transformation, nearest_mode = (None, *operands), "asymmetric", "floor"
    roi, factors, sizes = (*operands, None, None, None)[:3]
    cropping = transformation == "tf_crop_and_resize"
    scales = scales if factors is None else concrete(factors).tolist()
    found = _axes(x, axes, roi if cropping else None, scales, integers(sizes), keep_aspect_ratio_policy)
    found = {at: axis for at, axis in found.items() if (axis.scale, axis.region) != (1, (0, 1))}
    slope = choose("mode", mode, {"nearest": None, "linear": None, "cubic": cubic_coeff_a})
    plain = not antialias and not exclude_outside and slope in (None, sampling.CUBIC_SLOPE)
    if plain and (out := _as_engine_resize(x, found, mode, transformation, nearest_mode)) is not None:
        return out
    out = x if mode == "nearest" else sampling.as_floats(x)
    outside = np.zeros((), bool)
    for at, axis in found.items():
        sources = axis.sources(transformation)
        if mode == "nearest":
            if transformation == "asymmetric":
                # The rounding of float32 decides which pixel ONNX Runtime and the front ends take.
                sources = np.arange(axis.new, dtype=dtypes.float32) / np.float32(axis.scale)
            index = choose("nearest_mode", nearest_mode, _NEAREST)(sources.astype(dtypes.float32))
            out = take_along(out, np.clip(index, 0, axis.old - 1).astype(dtypes.int32), at)
        else:
            out = _filtered(out, at, *_filter(axis, sources, slope, antialias, exclude_outside))
        if cropping:
            outside = outside | ((sources < 0) | (sources > axis.old - 1)).reshape(
                -1, *[1] * (x.ndim - at - 1)
            )
    if outside.any():
        out = where(outside, extrapolation_value, out)
    return out if mode == "nearest" else sampling.as_pixels(out, x.dtype)


def _reflected(position: Value, low: float, high: float) -> Value:
    span = high - low
    return (
        sub(high, ew.absolute(sub(ew.mod(sub(position, low), 2 * span), span))) if span else mul(position, 0)
    )


def _axis_taps(grid: Value, length: int, method: str, padding: str, aligned: int) -> tuple[Value, Value]:
    """For (batch, 1, points) coordinates from -1 to 1, (batch, taps, points) weights and positions."""
    low, high = (0.0, length - 1.0) if aligned else (-0.5, length - 0.5)
    position = add(mul(add(grid, 1), (high - low) / 2), low)
    if padding == "reflection":
        position = _reflected(position, low, high)
    if padding != "zeros" and method != "cubic":
        position = sampling.clamp(position, 0, length - 1)
    offsets = np.array(sampling.TAPS[method], grid.dtype).reshape(-1, 1)
    taps = add((ew.round_half_even if method == "nearest" else ew.floor)(position), offsets)
    weight = (
        sampling.tap_weights(method, position) if method != "nearest" else full(taps.shape, 1, taps.dtype)
    )
    if padding == "reflection":
        taps = ew.round_half_even(_reflected(taps, low, high))
    held = sampling.clamp(taps, 0, length - 1)
    return weight, cast(where(ew.equal(held, taps), taps, -1) if padding == "zeros" else held, dtypes.int32)


@operator("GridSample")
def _grid_sample(
    x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    method = choose("mode", mode.removeprefix("bi"), {name: name for name in ("nearest", "linear", "cubic")})
    choose("padding_mode", padding_mode, dict.fromkeys(("zeros", "border", "reflection")))
    rows = sampling.to_rows(sampling.as_floats(x))
    batch, points = grid.shape[0], math.prod(grid.shape[1:-1])
    columns = move_axis(reshape(cast(grid, rows.dtype), (batch, points, grid.shape[-1])), 2, 1)
    per_axis = [
        _axis_taps(coordinate, length, method, padding_mode, align_corners)
        for coordinate, length in zip(sampling.unstack(columns, 1)[::-1], x.shape[2:], strict=True)
    ]
    weight, index = per_axis[0]
    for (inner_weight, inner), length in zip(per_axis[1:], x.shape[3:], strict=True):
        down, across = (batch, index.shape[1], 1, points), (batch, 1, inner.shape[1], points)
        merged = (batch, down[1] * across[2], points)
        weight = reshape(mul(reshape(weight, down), reshape(inner_weight, across)), merged)
        index = reshape(sampling.pixel_number(reshape(index, down), reshape(inner, across), length), merged)
    out = sampling.from_rows(weighted_gather(rows, weight, index), batch, grid.shape[1:-1])
    return sampling.as_pixels(out, x.dtype)


def _bin_samples(start: float, extent: float, bins: int, ratio: int, length: int) -> tuple[Array, Array]:
    """Along one axis of a region, (2, samples, bins) weights and positions of its bilinear samples."""
    count = ratio or max(1, math.ceil(extent / bins))
    position = start + (np.arange(bins) + (np.arange(count)[:, None] + 0.5) / count) * extent / bins
    inside = (position >= -1) & (position <= length)
    position = np.clip(position, 0, length - 1)
    low = position.astype(dtypes.int32)
    return np.stack([1 - (position - low), position - low]) * inside, np.stack(
        [low, np.minimum(low + 1, length - 1)]
    )


@operator("RoiAlign")
def _roi_align(
    x: Value,
    regions: Value,
    examples: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Value:
    shifts = {"half_pixel": 0.5 if opset >= 16 else 0, "output_half_pixel": 0}
    shift = choose("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    average, size = choose("mode", mode, {"avg": True, "max": False}), (output_height, output_width)
    rows, parts = sampling.to_rows(sampling.as_floats(x)), []
    corners = concrete(regions).astype(float) * spatial_scale - shift
    for (left, top, right, bottom), example in zip(corners.tolist(), integers(examples), strict=True):
        (down, row), (across, column) = (
            _bin_samples(start, end - start if shift else max(end - start, 1), bins, sampling_ratio, length)
            for start, end, bins, length in zip((top, left), (bottom, right), size, x.shape[2:], strict=True)
        )
        weight = np.einsum("asy,btx->abstyx", down, across).reshape(-1, math.prod(size)).astype(rows.dtype)
        index = (row[:, None, :, None, :, None] * x.shape[3] + column[:, None, :, None]).reshape(weight.shape)
        image = take_along(rows, np.array(example), 0)
        if average:
            parts.append(
                weighted_gather(
                    reshape(image, (1, *image.shape)), weight[None] * 4 / len(weight), index[None]
                )
            )
        else:
            # The standard takes the largest weighted corner, not the largest interpolated sample.
            parts.append(Max((0,))(mul(take_along(image, index, 0), weight[..., None])))
    if not parts:
        return np.zeros((0, x.shape[1], *size), x.dtype)
    return cast(sampling.from_rows(concat(parts, 0), len(parts), size), x.dtype)


@operator("NonMaxSuppression")
def _suppress(
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    overlap: Value | None = None,
    least: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    first, second = np.split(concrete(boxes), 2, -1)
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    corners = np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)
    most = 0 if limit is None else min(number(limit), boxes.shape[1])
    found: list[tuple[int, int, int]] = []
    for example, kind in itertools.product(*map(range, scores.shape[:2])) if most > 0 else ():
        row = concrete(scores)[example, kind]
        order = np.argsort(-row, kind="stable")
        order = order if least is None else order[row[order] > number(least)]
        if order.size:
            stays = Suppress(0.0 if overlap is None else number(overlap), most)(corners[example, order])
            found += [(example, kind, box) for box in order[concrete(stays)].tolist()]
    return np.array(found, dtypes.int64).reshape(-1, 3)
