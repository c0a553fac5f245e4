"""Decoding, resizing, cropping and rotating."""

import math
import os
import random
from typing import Any

import numpy as np

from tensorkiln.core.errors import ArgumentError, DTypeError, ShapeError
from tensorkiln.data.images import decode_image, opencv
from tensorkiln.data.record_augmentation import interpolation, short_side_size
from tensorkiln.formats.locations import reading

from .. import ndarray as nd
from .._host_arrays import from_host, to_host

__all__ = [
    "center_crop", "color_normalize", "copyMakeBorder", "fixed_crop", "imdecode", "imread", "imresize",
    "imrotate", "random_crop", "random_rotate", "random_size_crop", "resize_short", "scale_down",
]  # fmt: skip

Size = tuple[int, int]


def _result(pixels: Any, out: Any) -> Any:
    made = from_host(np.atleast_3d(pixels))
    return made if out is None else made.copyto(out)


def _decoded(encoded: bytes, flag: int, to_rgb: bool, source: str) -> Any:
    cv2, pixels = opencv(), decode_image(encoded, int(bool(int(flag))), source)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if to_rgb and pixels.ndim == 3 else pixels


def imread(filename: Any, flag: int = 1, to_rgb: bool = True, out: Any = None) -> Any:
    """A file's pixels as uint8, with three channels or, if `flag` is 0, one."""
    with reading(filename) as file:
        return _result(_decoded(file.read(), flag, to_rgb, os.fspath(filename)), out)


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True, out: Any = None) -> Any:
    """`imread`, from a file's contents."""
    if not isinstance(buf, bytes | bytearray | memoryview | np.ndarray | nd.NDArray):
        raise ArgumentError(f"imdecode takes bytes or an array of them, not {type(buf).__name__}")
    encoded = buf.asnumpy() if isinstance(buf, nd.NDArray) else buf
    return _result(_decoded(bytes(encoded), flag, to_rgb, "the buffer"), out)


def _get_interp_method(interp: int, sizes: tuple[int, ...] = ()) -> int:
    return interpolation(interp, sizes, random.randint(0, 4) if interp == 10 else 0)


def imresize(src: Any, w: int, h: int, interp: int = 1, out: Any = None) -> Any:
    """Resize by one of OpenCV's methods: 0 nearest, 1 linear, 2 cubic, 3 area or 4 Lanczos."""
    cv2, pixels = opencv(), to_host(src)
    if pixels.ndim != 3 or min(w, h, pixels.size) < 1:
        raise ShapeError(f"cannot resize shape {pixels.shape} to {w} by {h}; an image has three axes")
    method = _get_interp_method(int(interp), (*pixels.shape[:2], h, w))
    native = pixels if pixels.dtype in (np.uint8, np.float32, np.float64) else pixels.astype(np.float64)
    return _result(
        cv2.resize(native, (int(w), int(h)), interpolation=method).astype(pixels.dtype, copy=False), out
    )


def copyMakeBorder(  # noqa: N802
    src: Any,
    top: int,
    bot: int,
    left: int,
    right: int,
    type: int = 0,
    value: float = 0,
    values: Any = (),
    out: Any = None,
) -> Any:
    """Add a border of one of OpenCV's types. The default is filled with `values`, or else `value`."""
    if min(top, bot, left, right) < 0:
        raise ArgumentError(f"a border cannot be negative, but is {top, bot, left, right}")
    fill = tuple(map(float, values)) or (value,) * 4
    return _result(opencv().copyMakeBorder(to_host(src), top, bot, left, right, type, value=fill), out)


def scale_down(src_size: Size, size: Size) -> Size:
    """`size`, shrunk in proportion until it fits `src_size`. Both are (width, height)."""
    width, height = map(float, size)
    if height > src_size[1]:
        width, height = width * src_size[1] / height, src_size[1]
    if width > src_size[0]:
        width, height = src_size[0], height * src_size[0] / width
    return int(width), int(height)


def resize_short(src: Any, size: int, interp: int = 2) -> Any:
    """Resize in proportion, so that the shorter side is `size`."""
    return imresize(src, *short_side_size(src.shape[0], src.shape[1], size), interp)


def fixed_crop(src: Any, x0: int, y0: int, w: int, h: int, size: Size | None = None, interp: int = 2) -> Any:
    """Cut out a rectangle, and resize it if `size` is given."""
    part = from_host(to_host(src)[y0 : y0 + h, x0 : x0 + w])
    return part if size is None or (w, h) == tuple(size) else imresize(part, *size, interp)


def random_crop(src: Any, size: Size, interp: int = 2) -> tuple[Any, tuple[int, ...]]:
    """A part of `size` from anywhere, and its left, top, width and height."""
    w, h = scale_down(src.shape[1::-1], size)
    place = random.randint(0, src.shape[1] - w), random.randint(0, src.shape[0] - h), w, h
    return fixed_crop(src, *place, size, interp), place


def center_crop(src: Any, size: Size, interp: int = 2) -> tuple[Any, tuple[int, ...]]:
    """The middle part of `size`, and its left, top, width and height."""
    w, h = scale_down(src.shape[1::-1], size)
    place = (src.shape[1] - w) // 2, (src.shape[0] - h) // 2, w, h
    return fixed_crop(src, *place, size, interp), place


def random_size_crop(
    src: Any, size: Size, area: Any, ratio: Any, interp: int = 2, **kwargs: Any
) -> tuple[Any, tuple[int, ...]]:
    """A part with a share of the area and an aspect ratio from those ranges, resized to `size`."""
    area, (height, width) = kwargs.pop("min_area", area), src.shape[:2]
    if kwargs:
        raise ArgumentError(f"random_size_crop has no argument {', '.join(kwargs)}")
    for _ in range(10):
        wanted = height * width * random.uniform(*(area if np.ndim(area) else (area, 1)))
        aspect = math.exp(random.uniform(*map(math.log, ratio)))
        w, h = round(math.sqrt(wanted * aspect)), round(math.sqrt(wanted / aspect))
        if 0 < w <= width and 0 < h <= height:
            place = random.randint(0, width - w), random.randint(0, height - h), w, h
            return fixed_crop(src, *place, size, interp), place
    return center_crop(src, size, interp)


def color_normalize(src: Any, mean: Any, std: Any = None) -> Any:
    """Subtract `mean` and divide by `std`, in place."""
    if mean is not None:
        src -= mean
    if std is not None:
        src /= std
    return src


def imrotate(src: Any, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False) -> Any:
    """Rotate float32 of (channels, height, width), or a batch by an angle each.

    `zoom_in` leaves no empty corners, and `zoom_out` keeps the whole image.
    """
    if zoom_in and zoom_out:
        raise ArgumentError("zoom_in and zoom_out cannot both be True")
    if src.dtype != np.float32:
        raise DTypeError(f"imrotate takes float32, not {np.dtype(src.dtype)}")
    batch = src.as_nd_ndarray() if src.ndim == 4 else src.as_nd_ndarray().expand_dims(0)
    angles = np.radians(to_host(rotation_degrees))
    if src.ndim not in (3, 4) or angles.shape not in ((), (len(batch),)):
        raise ShapeError(f"cannot rotate shape {src.shape} by angles of shape {angles.shape}")
    height, width = batch.shape[2:]
    cos, sin = (np.broadcast_to(f(angles), len(batch)) for f in (np.cos, np.sin))
    spread = abs(cos) + abs(sin) * max(height / width, width / height)
    zoom = spread if zoom_out else 1 / spread if zoom_in else 1
    aspect = max(height - 1, 1) / max(width - 1, 1)
    matrices = np.stack([cos, -sin * aspect, 0 * cos, sin / aspect, cos, 0 * cos]) * zoom
    grid = nd.GridGenerator(nd.array(matrices.T), transform_type="affine", target_shape=(height, width))
    turned = nd.BilinearSampler(batch, grid).reshape(src.shape)
    return turned if type(src) is nd.NDArray else turned.as_np_ndarray()


def random_rotate(src: Any, angle_limits: Any, zoom_in: bool = False, zoom_out: bool = False) -> Any:
    """`imrotate`, each image by its own angle between the limits."""
    return imrotate(
        src, np.random.uniform(angle_limits[0], angle_limits[1], src.shape[:-3]), zoom_in, zoom_out
    )
