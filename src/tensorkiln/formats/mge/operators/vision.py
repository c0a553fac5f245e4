"""Geometric operators on images, regions of interest and boxes."""

from ....core import dtypes
from ....core.errors import ShapeError
from ....core.values import Shape, Value
from ....ops import regions, sampling
from ....ops.color import ConvertColor
from ....ops.correlation import correlation
from ....ops.indexing import along_axis
from ....ops.resize import resize
from ....prims.boxes import Suppress
from ....prims.broadcast import Sum, full
from ....prims.elementwise import minimum, mul, neg, sub
from ....prims.gather import gather, positions
from ....prims.pointwise import cast
from ....prims.reduce import ArgSort
from ....prims.shape import reshape
from ..program import Operator
from .layers import LAYOUTS, channels_first, in_layout
from .table import integers, operator, with_rank

_FILTERS = tuple(method.upper() for method in sampling.TAPS)
_BORDERS = tuple(border.upper() for border in sampling.BORDERS)
_NCHW = ("NCHW",)
_FLAT = ("NCHW", "NHWC")
# Tables grow with the square of these settings, which real models keep to a few dozen.
_REACH = range(256)


def _size(value: Value, count: int = 2) -> Shape:
    lengths = integers(value)
    if len(lengths) != count or min(lengths) < 1:
        raise ShapeError(f"{lengths} is not a size of {count} axes")
    return lengths


@operator("Resize", "Resize", 2, imode=_FILTERS, format=LAYOUTS)
@operator("Resize3D", "Resize3D", 2, imode=_FILTERS, format=LAYOUTS)
def _resize(op: Operator, x: Value, size: Value) -> Value:
    x, options = channels_first(op, x), (op["imode"].lower(), op.params.get("align_corners", False))
    return in_layout(op, resize(x, _size(size, x.ndim - 2), *options))


@operator("WarpPerspective", "WarpPerspective", (3, 4), imode=_FILTERS, bmode=_BORDERS, format=_FLAT)
@operator("WarpAffine", "WarpAffine", 3, imode=_FILTERS, border_mode=_BORDERS, format=_FLAT)
def _warp(op: Operator, x: Value, matrix: Value, *rest: Value) -> Value:
    *chosen, size = rest
    rows, border = (2, op["border_mode"]) if op.kind == "WarpAffine" else (3, op["bmode"])
    if matrix.shape[1:] != (rows, 3):
        raise ShapeError(f"the matrices must have shape (N, {rows}, 3), not {matrix.shape}")
    options = op["imode"].lower(), border.lower(), op["border_val"], op["format"] == "NHWC"
    return sampling.warp(op.kind, gather(x, *chosen) if chosen else x, matrix, _size(size), *options)


@operator("Remap", "Remap", 2, imode=_FILTERS, border_type=_BORDERS, format=LAYOUTS)
def _remap(op: Operator, images: Value, coordinates: Value) -> Value:
    options = op["imode"].lower(), op["border_type"].lower(), op["scalar"]
    return in_layout(op, sampling.remap(channels_first(op, images), coordinates, *options))


@operator("ROIAlign", "ROIAlign", 2, outputs=2, format=_NCHW, offset=(0.0, 0.5))
def _roi_align(op: Operator, x: Value, boxes: Value) -> tuple[Value, None]:
    sizes = (op["pooled_height"], op["pooled_width"]), (op["sample_height"], op["sample_width"])
    options = op["spatial_scale"], op["offset"] > 0, op["mode"] == "AVERAGE"
    return regions.roi_align(x, boxes, *sizes, *options), None


@operator("ROIPooling", "ROIPooling", 3, outputs=2)
def _roi_pool(op: Operator, x: Value, boxes: Value, size: Value) -> tuple[Value, None]:
    return regions.roi_pool(x, boxes, _size(size), op["scale"], op["mode"] == "AVERAGE"), None


@operator("DeformablePSROIPoolingForward", "DeformablePSROIPooling", 3, outputs=2)
def _deformable_roi_pool(op: Operator, x: Value, boxes: Value, moves: Value) -> tuple[Value, None]:
    shifts = None if op["no_trans"] else mul(moves, op["trans_std"])
    options = (op["pooled_h"], op["pooled_w"]), op["part_size"], op["sample_per_part"], op["spatial_scale"]
    return regions.deformable_roi_pool(x, boxes, shifts, *options), None


@operator("CorrelationForward", "Correlation", 2, format=_NCHW, pad_size=_REACH, max_displacement=_REACH)
def _correlate(op: Operator, first: Value, second: Value) -> Value:
    sizes = op["kernel_size"], op["max_displacement"], op["stride1"], op["stride2"], op["pad_size"]
    return correlation(first, second, *sizes, op["is_multiply"])


@operator("CvtColor", "CvtColor")
def _convert_color(op: Operator, x: Value) -> Value:
    return ConvertColor(op["mode"].upper())(x)


@operator("NMSKeepMGB", "NMSKeep", outputs=2)
def _suppress(op: Operator, boxes: Value) -> tuple[Value, Value]:
    """Per example, the positions of the boxes that stay, filled up with the last; and how many they are."""
    limit = op["max_output"]
    stays = cast(Suppress(op["iou_thresh"], limit)(with_rank(boxes, 3)), dtypes.int32)
    counts = Sum((1,))(stays)
    if not boxes.shape[1]:
        return full((boxes.shape[0], limit), 0, dtypes.int32), reshape(counts, boxes.shape[:1])
    # A stable sort brings the boxes that stay to the front, in order.
    order = ArgSort(1)(neg(stays))
    places = minimum(positions((1, limit), 1), sub(counts, 1))
    return gather(order, *along_axis(places, 1)), reshape(counts, boxes.shape[:1])
