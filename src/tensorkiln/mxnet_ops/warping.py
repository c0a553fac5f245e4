"""Operators that resize images, or read them at computed places."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from ..core.errors import ArgumentError, ShapeError
from ..core.values import Shape, Value
from ..ops import rearrange
from ..ops.convolution import symmetric_window
from ..ops.correlation import correlation
from ..ops.indexing import take
from ..ops.pooling import average_pool
from ..ops.resize import resize
from ..ops.sampling import check_images, sample
from ..ops.varying_conv import deformable_conv
from ..prims import elementwise as e
from ..prims.broadcast import broadcast_to, full
from ..prims.matmul import MatMul
from ..prims.reduce import Min
from ..prims.shape import permute, reshape
from .arithmetic import add_n
from .layers import channel_bias, deconvolution, filter_shapes, window_of, with_bias
from .table import Attributes, from_data, operator


def _enlarged(images: Value, scale: int) -> Value:
    # Channels stay innermost, as the convolutions on either side store them.
    batch, channels, height, width = images.shape
    pixels = reshape(permute(images, (0, 2, 3, 1)), (batch, height, 1, width, 1, channels))
    copies = broadcast_to(pixels, (batch, height, scale, width, scale, channels))
    return permute(reshape(copies, (batch, height * scale, width * scale, channels)), (0, 3, 1, 2))


def _upsampling_inputs(a: Attributes) -> list[str]:
    return ["data", "weight"] if a["sample_type"] == "bilinear" else [f"arg{i}" for i in range(a["num_args"])]


def _upsampling_shapes(a: Attributes, shape: Shape) -> Mapping[str, Shape]:
    return {"weight": (shape[1], 1, *[2 * a["scale"] - a["scale"] % 2] * 2)}


@operator(
    "UpSampling",
    inputs=_upsampling_inputs,
    shapes=from_data(_upsampling_shapes),
    initializers={"weight": '["bilinear", {}]'},
)
def upsample(
    *data: Value,
    scale: int,
    num_filter: int = 0,
    sample_type: Literal["bilinear", "nearest"],
    multi_input_mode: Literal["concat", "sum"] = "concat",
    num_args: int = 1,
    workspace: int = 512,
) -> Value:
    first = data[0]
    check_images("UpSampling", first)
    if scale < 1:
        raise ArgumentError(f"the scale must be positive, not {scale}")
    if sample_type == "bilinear":
        geometry: Any = {
            "kernel": (2 * scale - scale % 2,) * 2,
            "stride": (scale,) * 2,
            "pad": (scale // 2,) * 2,
        }
        return deconvolution(first, data[1], num_filter=first.shape[1], num_group=first.shape[1], **geometry)
    parts = [_enlarged(x, first.shape[2] * scale // max(x.shape[2], 1)) for x in data]
    return rearrange.concat(parts, 1) if multi_input_mode == "concat" else add_n(*parts)


def _resized_length(length: int, given: int, scale: float | None, mode: str) -> int:
    if mode == "size":
        return given if scale is None else int(np.float32(scale) * length)
    if mode == "odd_scale":
        if scale is None:
            raise ArgumentError("mode odd_scale needs scale_height and scale_width")
        return int((length - 1) * np.float32(scale)) + 1 if length % 2 else int(length * np.float32(scale))
    return length if length % 2 == ("odd" in mode) else length + (1 if mode.endswith("up") else -1)


@operator(
    "_contrib_BilinearResize2D", inputs=lambda a: ("data", "like") if a["mode"] == "like" else ("data",)
)
def bilinear_resize(
    data: Value,
    like: Value | None = None,
    *,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: Literal[
        "like", "odd_scale", "size", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"
    ] = "size",
    align_corners: bool = True,
) -> Value:
    check_images("BilinearResize2D", data)
    if like is not None:
        check_images("BilinearResize2D", like)
        return resize(data, like.shape[2:], "linear", align_corners)
    if (scale_height is None) != (scale_width is None):
        raise ArgumentError("scale_height and scale_width must be given together")
    size = tuple(
        map(_resized_length, data.shape[2:], (height, width), (scale_height, scale_width), (mode, mode))
    )
    return resize(data, size, "linear", align_corners)


def _averaging_matrix(length: int, count: int, like: Value) -> Value:
    """(count, length): bin i covers from floor(i * length / count) to ceil((i + 1) * length / count)."""
    bins, at = np.arange(count)[:, None], np.arange(length)
    inside = (bins * length // count <= at) & (at < -(-(bins + 1) * length // count))
    return np.asarray(inside / inside.sum(1, keepdims=True), like.dtype)


@operator("_contrib_AdaptiveAvgPooling2D")
def adaptive_average_pool(data: Value, *, output_size: Shape = ()) -> Value:
    check_images("AdaptiveAvgPooling2D", data)
    (batch, channels, height, width), (rows, columns) = data.shape, ((output_size or (1,)) * 2)[:2]
    if min(rows, columns, height, width) < 1 or len(output_size) > 2:
        raise ShapeError(f"cannot pool shape {data.shape} to {output_size}")
    if not height % rows and not width % columns:
        size = height // rows, width // columns
        return average_pool(data, symmetric_window(size, size, (0, 0)), True)
    pixels = reshape(permute(data, (0, 2, 3, 1)), (batch, height, width * channels))
    shorter = reshape(MatMul()(_averaging_matrix(height, rows, data), pixels), (batch, rows, width, channels))
    return permute(MatMul()(_averaging_matrix(width, columns, data), shorter), (0, 3, 1, 2))


@operator("GridGenerator", hidden=1)
def grid_generator(
    data: Value, *, transform_type: Literal["affine", "warp"], target_shape: Shape = (0, 0)
) -> Value:
    """(batch, 2, height, width) places from -1 to 1, x first: from affine maps, or from optical flow."""
    if transform_type == "warp":
        if data.ndim != 4 or data.shape[1] != 2:
            raise ShapeError(f"the flow must be (batch, 2, height, width), not {data.shape}")
        half = (np.array(data.shape[:1:-1]).reshape(2, 1, 1) - 1) / 2
        return e.sub(
            e.div(e.add(data, np.indices(data.shape[2:], data.dtype)[::-1]), half.astype(data.dtype)), 1
        )
    if data.shape[1:] != (6,) or len(target_shape) != 2 or min(target_shape) < 1:
        raise ShapeError(
            f"(batch, 6) maps and a target_shape are needed, not {data.shape} and {target_shape}"
        )
    y, x = np.meshgrid(*[np.linspace(-1, 1, n) for n in target_shape], indexing="ij")
    points = np.stack([x, y, np.ones_like(x)]).reshape(3, -1).astype(data.dtype)
    return reshape(MatMul()(reshape(data, (2 * data.shape[0], 3)), points), (data.shape[0], 2, *target_shape))


@operator("BilinearSampler", hidden=1)
def bilinear_sampler(data: Value, grid: Value, *, cudnn_off: bool | None = None) -> Value:
    check_images("BilinearSampler", data)
    if grid.ndim != 4 or grid.shape[1] != 2:
        raise ShapeError(f"the grid must be (batch, 2, height, width), not {grid.shape}")
    x, y = (e.mul(e.add(take(grid, (slice(None), at)), 1), (data.shape[3 - at] - 1) / 2) for at in (0, 1))
    return sample("BilinearSampler", data, y, x, "linear", "constant")


@operator("SpatialTransformer", hidden=2, shapes=from_data(lambda a, shape: {"loc": (shape[0], 6)}))
def spatial_transformer(
    data: Value,
    loc: Value,
    *,
    target_shape: Shape = (0, 0),
    transform_type: Literal["affine"],
    sampler_type: Literal["bilinear"],
    cudnn_off: bool | None = None,
) -> Value:
    return bilinear_sampler(data, grid_generator(loc, transform_type="affine", target_shape=target_shape))


@operator("Correlation", hidden=2)
def correlate(
    data1: Value,
    data2: Value,
    *,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Value:
    return correlation(data1, data2, kernel_size, max_displacement, stride1, stride2, pad_size, is_multiply)


@operator(
    "_contrib_ModulatedDeformableConvolution",
    inputs=with_bias("data", "offset", "mask", "weight"),
    shapes=filter_shapes(),
)
def modulated_convolution(
    data: Value,
    offset: Value,
    mask: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    num_filter: int,
    num_group: int = 1,
    num_deformable_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    im2col_step: int = 64,
    layout: Literal["NCHW"] | None = None,
) -> Value:
    if weight.shape[:1] != (num_filter,) or mask.shape[1:2] != (num_deformable_group * math.prod(kernel),):
        raise ShapeError(
            f"weight {weight.shape} and offset {offset.shape} do not fit {num_filter} filters of {kernel} "
            f"in {num_deformable_group} deformable groups"
        )
    found = deformable_conv(data, weight, offset, mask, window_of(kernel, stride, dilate, pad), num_group)
    offsets = channel_bias(bias, 2)
    return found if offsets is None else e.add(found, offsets)


@operator(
    "_contrib_DeformableConvolution", inputs=with_bias("data", "offset", "weight"), shapes=filter_shapes()
)
def deformable_convolution(
    data: Value,
    offset: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    num_filter: int,
    num_group: int = 1,
    num_deformable_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    layout: Literal["NCHW"] | None = None,
) -> Value:
    """Unlike the modulated form, it reads zero off the image, and repeats the last row and column."""
    check_images("DeformableConvolution", offset)
    window, (batch, channels, *size) = window_of(kernel, stride, dilate, pad), offset.shape
    if len(kernel) != 2 or channels != 2 * num_deformable_group * math.prod(kernel):
        raise ShapeError(
            f"offset {offset.shape} does not fit kernel {kernel} in {num_deformable_group} groups"
        )
    taps, windows = np.indices(kernel).reshape(2, -1).T, np.indices(size)
    rest = (taps * window.dilation - [before for before, _ in window.padding])[:, :, None, None]
    rest = (rest + windows * np.reshape(window.stride, (2, 1, 1))).astype(offset.dtype)
    lengths = np.reshape(data.shape[2:], (2, 1, 1)).astype(offset.dtype)
    places = e.add(reshape(offset, (batch, num_deformable_group, *rest.shape)), rest)
    inside = e.bitwise_and(e.less_equal(0, places), e.less(places, lengths))
    mask = e.where(Min((3,))(inside), full((), 1, offset.dtype), 0)
    moves = reshape(e.sub(e.minimum(places, lengths - 1), rest), offset.shape)
    geometry: Any = {
        "kernel": kernel,
        "stride": stride,
        "dilate": dilate,
        "pad": pad,
        "num_filter": num_filter,
    }
    groups = {"num_group": num_group, "num_deformable_group": num_deformable_group}
    return modulated_convolution(
        data, moves, reshape(mask, (batch, channels // 2, *size)), weight, bias, **geometry | groups
    )
