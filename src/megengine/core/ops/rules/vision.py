"""Operators that resample images and work on boxes."""

from typing import Any

from tensorkiln.core import dtypes
from tensorkiln.core.dtypes import int32
from tensorkiln.core.errors import ShapeError
from tensorkiln.ops.resize import resize
from tensorkiln.prims.pointwise import widen

from .... import functional as F
from ....functional import vision
from ....tensor import Tensor, wrap
from ..._imperative_rt import ops
from ...tensor.arguments import as_ints
from .layers import in_layout
from .table import RULES, require, rule

RULES[ops.CvtColor] = lambda op, x: vision.cvt_color(x, op.mode.name)


@rule(ops.Resize, ops.Resize3D)
def _resize(op: Any, x: Tensor, size: Tensor) -> Tensor:
    require(op, imode=("NEAREST", "LINEAR", "CUBIC"))
    lengths, method = as_ints(size), op.imode.name.lower()
    if len(lengths) != x.ndim - 2 or min(lengths, default=0) < 1:
        raise ShapeError(f"{op}: images of shape {x.shape} cannot be resized to {lengths}")
    aligned = getattr(op, "align_corners", False)
    out = in_layout(op, lambda images: wrap(resize(widen(images.value), lengths, method, aligned)), x)
    return _like(out, x)


def _like(pixels: Tensor, source: Tensor) -> Tensor:
    if source.dtype.kind in "iu" and pixels.dtype != source.dtype:
        pixels = F.clip(F.round(pixels), dtypes.lowest(source.dtype), dtypes.highest(source.dtype))
    return pixels.astype(source.dtype)


@rule(ops.Remap)
def _remap(op: ops.Remap, x: Tensor, places: Tensor) -> Tensor:
    options = op.border_type.name, op.scalar, op.imode.name
    return in_layout(op, lambda images: vision.remap(images, places, *options), x)


@rule(ops.WarpAffine)
def _warp_affine(op: ops.WarpAffine, x: Tensor, mat: Tensor, size: Tensor) -> Tensor:
    return vision.warp_affine(x, mat, size, op.border_mode.name, op.border_val, op.format.name, op.imode.name)


@rule(ops.WarpPerspective)
def _warp_perspective(op: ops.WarpPerspective, x: Tensor, mat: Tensor, *rest: Tensor) -> Tensor:
    *sources, size = rest
    options = op.bmode.name, op.border_val, op.format.name, op.imode.name
    return _like(vision.warp_perspective(x, mat, size, sources[0] if sources else None, *options), x)


@rule(ops.Correlation)
def _correlation(op: ops.Correlation, first: Tensor, second: Tensor) -> Tensor:
    require(op, format=("NCHW",))
    options = op.kernel_size, op.max_displacement, op.stride1, op.stride2, op.pad_size, op.is_multiply
    return vision.correlation(first, second, *options)


def _with_spare(out: Tensor, dtype: Any) -> tuple[Tensor, Tensor]:
    """MegEngine's second output serves only its own backward pass. An empty tensor holds its place."""
    return out, F.zeros(0, dtype=dtype)


@rule(ops.ROIAlign)
def _roi_align(op: ops.ROIAlign, x: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
    require(op, format=("NCHW",), offset=(0, 0.5))
    size, samples = (op.pooled_height, op.pooled_width), (op.sample_height, op.sample_width)
    out = vision.roi_align(x, rois, size, op.mode.name, op.spatial_scale, samples, aligned=op.offset > 0)
    return _with_spare(out, int32)


@rule(ops.ROIPooling)
def _roi_pooling(op: ops.ROIPooling, x: Tensor, rois: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    return _with_spare(vision.roi_pooling(x, rois, as_ints(size), op.mode.name, op.scale), int32)


@rule(ops.DeformablePSROIPooling)
def _deformable_pooling(op: ops.DeformablePSROIPooling, x: Tensor, rois: Tensor, trans: Tensor) -> Any:
    bins = op.part_size, op.pooled_h, op.pooled_w, op.sample_per_part
    out = F.deformable_psroi_pooling(x, rois, trans, op.no_trans, *bins, op.spatial_scale, op.trans_std)
    return _with_spare(out, out.dtype)


@rule(ops.NMSKeep)
def _nms(op: ops.NMSKeep, batches: Tensor) -> tuple[Tensor, Tensor]:
    """Per image, whose boxes come best first: those kept, padded with the last of them; and their number."""
    kept, counts = F.zeros((len(batches), op.max_output), dtype=int32), []
    for image, boxes in enumerate(batches):
        found = vision.nms(boxes, -F.arange(len(boxes)), op.iou_thresh, op.max_output)
        counts.append(len(found))
        if len(found):
            kept[image] = found[-1]
            kept[image, : len(found)] = found
    return kept, Tensor(counts, int32)
