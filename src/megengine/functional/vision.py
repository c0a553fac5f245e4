"""Geometric operations on images, regions of interest and boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.core.values import Shape, Value, concrete
from tensorkiln.ops import correlation as cost_volume
from tensorkiln.ops import encoded, regions, sampling
from tensorkiln.ops.color import ConvertColor
from tensorkiln.ops.resize import resize
from tensorkiln.prims.elementwise import mul
from tensorkiln.prims.gather import gather
from tensorkiln.prims.pointwise import cast, widen

from ..core.tensor.promotion import as_value, promote
from ..tensor import Tensor
from .layer_arguments import choice, floating

__all__ = [
    "correlation",
    "cvt_color",
    "interpolate",
    "nms",
    "remap",
    "roi_align",
    "roi_pooling",
    "warp_affine",
    "warp_perspective",
]

# Per mode of `interpolate`: the number of spatial axes, and the filter.
_RESIZE_MODES = {
    "linear": (1, "linear"),
    "bilinear": (2, "linear"),
    "trilinear": (3, "linear"),
    "nearest": (2, "nearest"),
    "bicubic": (2, "cubic"),
}


def _numbers(op: str, name: str, given: Any, count: int) -> list[float]:
    """One number for each of `count` axes, from a number, a sequence, an array or tensors."""
    if isinstance(given, Tensor | np.ndarray):
        given = (concrete(given.value) if isinstance(given, Tensor) else given).tolist()
    items = given if isinstance(given, Sequence) else [given] * count
    if len(items) != count:
        raise ArgumentError(f"{op}: {name} must be one number or {count} of them, not {given!r}")
    numbers = [float(item.item() if isinstance(item, Tensor) else item) for item in items]
    if not all(0 < number < math.inf for number in numbers):
        raise ArgumentError(f"{op}: {name} must be positive and finite, not {given!r}")
    return numbers


def _lengths(op: str, name: str, given: Any, count: int = 2) -> Shape:
    """Like `_numbers`. Fractions are dropped, since programs pass sizes such as `height / 2`."""
    return tuple(map(int, _numbers(op, name, given, count)))


def _filter_and_border(op: str, interp_mode: str, border_mode: str) -> tuple[str, str]:
    method = choice(op, "interp_mode", interp_mode, tuple(sampling.TAPS))
    return method, choice(op, "border_mode", border_mode, sampling.BORDERS)


def _is_average(op: str, mode: str) -> bool:
    return choice(op, "mode", mode, ("max", "average")) == "average"


def interpolate(
    inp: Tensor,
    size: int | Sequence[int] | Tensor | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "bilinear",
    align_corners: bool | None = None,
) -> Tensor:
    """Resize the spatial axes to `size`, or by `scale_factor`.

    `mode` is "linear" for one axis, "bilinear", "nearest" or "bicubic" for two, or "trilinear" for three.
    """
    x = as_value(inp)
    rank, method = _RESIZE_MODES[choice("interpolate", "mode", mode, tuple(_RESIZE_MODES))]
    if x.ndim != rank + 2:
        raise ShapeError(f"interpolate: mode {mode!r} needs {rank + 2} axes, but the input is {x.shape}")
    if method != "linear" and align_corners is not None:
        raise ArgumentError(f"interpolate: align_corners applies only to the linear modes, not to {mode!r}")
    if (size is None) == (scale_factor is None):
        raise ArgumentError("interpolate: give exactly one of size and scale_factor")
    if size is None:
        factors = _numbers("interpolate", "scale_factor", scale_factor, rank)
        # Rounding to float32 first makes 100 * 0.29 give 29.
        size = [int(np.float32(length * k)) for length, k in zip(x.shape[2:], factors, strict=True)]
    lengths = _lengths("interpolate", "size", size, rank)
    out = resize(widen(encoded.dequantize(x)), lengths, method, bool(align_corners))
    return Tensor.wrap(encoded.quantize(out, x.encoding) if isinstance(x, encoded.Encoded) else out)


def remap(
    inp: Tensor,
    map_xy: Tensor,
    border_mode: str = "replicate",
    scalar: float = 0.0,
    interp_mode: str = "linear",
) -> Tensor:
    """Read NCHW images at the (x, y) pixel coordinates in `map_xy`, of shape (N, height, width, 2).

    `border_mode` is "replicate", "reflect", "reflect_101", "wrap", or "constant" for the value `scalar`.
    """
    modes = _filter_and_border("remap", interp_mode, border_mode)
    return Tensor.wrap(sampling.remap(as_value(inp), as_value(map_xy), *modes, float(scalar)))


def _warp(
    op: str, images: Value, mat: Tensor, rows: int, size: Any, border: str, fill: float, layout: str, how: str
) -> Tensor:
    matrix = as_value(mat, dtypes.float32)
    method, border = _filter_and_border(op, how, border)
    channels_last = choice(op, "format", layout, ("nchw", "nhwc")) == "nhwc"
    if matrix.shape[1:] != (rows, 3):
        raise ShapeError(f"{op}: mat must have shape (N, {rows}, 3), not {matrix.shape}")
    lengths = _lengths(op, "out_shape", size)
    return Tensor.wrap(sampling.warp(op, images, matrix, lengths, method, border, float(fill), channels_last))


def warp_affine(
    inp: Tensor,
    mat: Tensor,
    out_shape: int | Sequence[int] | Tensor,
    border_mode: str = "replicate",
    border_val: float = 0.0,
    format: str = "NHWC",
    interp_mode: str = "linear",
) -> Tensor:
    """Output pixel (x, y) reads its image at `mat @ (x, y, 1)`, with `mat` of shape (N, 2, 3)."""
    return _warp(
        "warp_affine", as_value(inp), mat, 2, out_shape, border_mode, border_val, format, interp_mode
    )


def warp_perspective(
    inp: Tensor,
    mat: Tensor,
    out_shape: int | Sequence[int] | Tensor,
    mat_idx: Sequence[int] | Tensor | None = None,
    border_mode: str = "replicate",
    border_val: float = 0.0,
    format: str = "NCHW",
    interp_mode: str = "linear",
) -> Tensor:
    """Like `warp_affine`, with (N, 3, 3) homographies. `mat_idx` names the image that each one reads."""
    images = widen(as_value(inp))
    if mat_idx is not None:
        images = gather(images, as_value(mat_idx, dtypes.int32))
    return _warp("warp_perspective", images, mat, 3, out_shape, border_mode, border_val, format, interp_mode)


def roi_align(
    inp: Tensor,
    rois: Tensor,
    output_shape: int | Sequence[int],
    mode: str = "average",
    spatial_scale: float = 1.0,
    sample_points: int | Sequence[int] = 2,
    aligned: bool = True,
) -> Tensor:
    """Pool bilinear samples of each row (image, x1, y1, x2, y2) of `rois` to `output_shape`."""
    size = _lengths("roi_align", "output_shape", output_shape)
    samples = _lengths("roi_align", "sample_points", sample_points)
    options = float(spatial_scale), bool(aligned), _is_average("roi_align", mode)
    return Tensor.wrap(regions.roi_align(widen(as_value(inp)), as_value(rois), size, samples, *options))


def roi_pooling(
    inp: Tensor, rois: Tensor, output_shape: int | Sequence[int], mode: str = "max", scale: float = 1.0
) -> Tensor:
    """Pool the whole pixels of each row (image, x1, y1, x2, y2) of `rois` to `output_shape`."""
    size, average = _lengths("roi_pooling", "output_shape", output_shape), _is_average("roi_pooling", mode)
    return Tensor.wrap(regions.roi_pool(as_value(inp), as_value(rois), size, float(scale), average))


def deformable_psroi_pooling(
    inp: Tensor,
    rois: Tensor,
    trans: Tensor,
    no_trans: bool,
    part_size: int,
    pooled_h: int,
    pooled_w: int,
    sample_per_part: int,
    spatial_scale: float,
    trans_std: float = 0.1,
) -> Tensor:
    """Average pooling of `rois` whose bins move by `trans * trans_std` of the region's size.

    `trans` has shape (rois, 2, part_size, part_size), with x before y, and is not read if `no_trans`.
    """
    shifts = None if no_trans else mul(widen(floating(trans)), float(trans_std))
    options = (int(pooled_h), int(pooled_w)), int(part_size), int(sample_per_part), float(spatial_scale)
    return Tensor.wrap(regions.deformable_roi_pool(as_value(inp), as_value(rois), shifts, *options))


def nms(boxes: Tensor, scores: Tensor, iou_thresh: float, max_output: int | None = None) -> Tensor:
    """The indices of the boxes (x1, y1, x2, y2) that survive non-maximum suppression, best score first."""
    limit = None if max_output is None else int(max_output)
    corners = as_value(boxes, dtypes.float32)
    return Tensor.wrap(regions.suppress_overlaps(corners, as_value(scores), float(iou_thresh), limit))


def correlation(
    data1: Tensor,
    data2: Tensor,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Tensor:
    """Compare patches of `data1` with displaced patches of `data2`, giving one channel per displacement."""
    first, second = promote(data1, data2, floating=True)
    sizes = int(kernel_size), int(max_displacement), int(stride1), int(stride2), int(pad_size)
    costs = cost_volume.correlation(widen(first), widen(second), *sizes, bool(is_multiply))
    return Tensor.wrap(cast(costs, first.dtype))


def cvt_color(inp: Tensor, mode: str = "") -> Tensor:
    """Convert NHWC images between colour spaces, with a mode such as "RGB2GRAY" or "YUV2BGR_NV21"."""
    return Tensor.wrap(ConvertColor(str(getattr(mode, "name", mode)).upper())(as_value(inp)))
