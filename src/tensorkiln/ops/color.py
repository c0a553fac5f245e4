"""Colour conversion of (batch, height, width, channels) images.

uint8 images are converted in fixed point, so that results are the same on every machine.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..core import dtypes
from ..core.dtypes import DType
from ..core.errors import ArgumentError, DTypeError, ShapeError
from ..core.primitive import Composite
from ..core.values import Value, spec_of
from ..prims.broadcast import broadcast_to
from ..prims.elementwise import add, mul, shift_right, sub
from ..prims.pointwise import cast, widen
from ..prims.shape import reshape
from ..prims.slicing import Concat, Split
from .sampling import check_images, clamp, unstack

Planes = Sequence[Value]

_FRACTION_BITS = 14


def _mix(*terms: tuple[float, Value]) -> Value:
    """The sum of factors times planes, rounded if those are integers."""
    whole = terms[0][1].dtype in dtypes.INTEGERS
    total, *rest = (mul(x, round(k * (1 << _FRACTION_BITS)) if whole else k) for k, x in terms)
    for term in rest:
        total = add(total, term)
    return shift_right(add(total, 1 << (_FRACTION_BITS - 1)), _FRACTION_BITS) if whole else total


def _neutral_chroma(plane: Value) -> float:
    return 128 if plane.dtype in dtypes.INTEGERS else 0.5


def _gray(red: Value, green: Value, blue: Value) -> Value:
    return _mix((0.299, red), (0.587, green), (0.114, blue))


def _to_yuv(blue: Value, green: Value, red: Value) -> Planes:
    y = _gray(red, green, blue)
    return y, *[add(_mix((k, sub(x, y))), _neutral_chroma(y)) for k, x in ((0.492, blue), (0.877, red))]


def _from_yuv(y: Value, u: Value, v: Value) -> Planes:
    u, v = sub(u, _neutral_chroma(y)), sub(v, _neutral_chroma(y))
    return [add(y, part) for part in (_mix((2.032, u)), _mix((-0.395, u), (-0.581, v)), _mix((1.14, v)))]


def _from_full_range(y: Value, u: Value, v: Value) -> Planes:
    red, blue = shift_right(mul(v, 359), 8), shift_right(mul(u, 454), 8)
    return add(y, red), sub(y, shift_right(add(mul(u, 88), mul(v, 183)), 8)), add(y, blue)


def _from_video_range(y: Value, u: Value, v: Value) -> Planes:
    # 1.164 (y - 16) in 64ths, plus a half for the rounding.
    luma = sub(shift_right(mul(y, 257 * 18997), 16), 1160)
    chroma = mul(v, 102), add(mul(u, -25), mul(v, -52)), mul(u, 128)
    return [shift_right(add(luma, part), 6) for part in chroma]


# The number of input channels, and the formula. The originals' YUV modes take the first channel for blue.
_PER_PIXEL: dict[str, tuple[int, Callable[..., Planes]]] = {
    "RGB2GRAY": (3, lambda r, g, b: [_gray(r, g, b)]),
    "BGR2GRAY": (3, lambda b, g, r: [_gray(r, g, b)]),
    "RGBA2GRAY": (4, lambda r, g, b, a: [_gray(r, g, b)]),
    "GRAY2RGB": (1, lambda gray: [gray] * 3),
    "RGB2BGR": (3, lambda r, g, b: [b, g, r]),
    "BGR2RGB": (3, lambda b, g, r: [r, g, b]),
    "RGBA2RGB": (4, lambda r, g, b, a: [r, g, b]),
    "RGBA2BGR": (4, lambda r, g, b, a: [b, g, r]),
    "RGB2YUV": (3, _to_yuv),
    "YUV2RGB": (3, _from_yuv),
}
# Frames with one U and one V for every four pixels, stored below the Y plane.
_SUBSAMPLED = {
    f"{source}2{target}_{layout}": (formula, target, layout)
    for source, formula, targets in [
        ("YUV", _from_full_range, ("RGB", "BGR", "GRAY")),
        ("BT601_YUV", _from_video_range, ("RGB", "BGR")),
    ]
    for target in targets
    for layout in ("NV21", "NV12", "YV12", "YU12")
}
_SUBSAMPLED |= {f"YCRCB2{target}": (_from_full_range, target, "NV21") for target in ("RGB", "BGR")}


def _join(planes: Planes, dtype: DType) -> Value:
    stored = [cast(clamp(plane, 0, 255) if dtype == dtypes.uint8 else plane, dtype) for plane in planes]
    return Concat(planes[0].ndim - 1)(*stored) if len(stored) > 1 else stored[0]


def _convert_frames(frames: Value, mode: str) -> Value:
    formula, target, layout = _SUBSAMPLED[mode]
    batch, rows, width, channels = frames.shape
    if frames.dtype != dtypes.uint8:
        raise DTypeError(f"cvt_color: {mode} needs uint8, not {spec_of(frames)}")
    if channels != 1 or rows % 3 or width % 2:
        raise ShapeError(
            f"cvt_color: {mode} needs one channel, an even width and rows in threes, not shape {frames.shape}"
        )
    down, across = rows // 3, width // 2
    luma, chroma = Split(1, (2 * down, down))(frames)
    if target == "GRAY":
        return luma
    chroma = sub(cast(chroma, dtypes.int32), 128)
    if layout.startswith("NV"):
        pair = unstack(reshape(chroma, (batch, down * across, 2)), 2)
    else:
        pair = unstack(reshape(chroma, (batch, 2, down * across)), 1)
    blocks = (batch, down, 2, across, 2, 1)
    u, v = (
        broadcast_to(reshape(plane, (batch, down, 1, across, 1, 1)), blocks)
        for plane in (pair if layout in ("NV12", "YU12") else pair[::-1])
    )
    planes = formula(reshape(cast(luma, dtypes.int32), blocks), u, v)
    pixels = _join(planes if target == "RGB" else planes[::-1], dtypes.uint8)
    return reshape(pixels, (batch, 2 * down, width, 3))


@dataclass(frozen=True)
class ConvertColor(Composite[Value]):
    """`mode` is a name such as "RGB2GRAY", in capitals."""

    mode: str

    def decompose(self, images: Value) -> Value:
        if self.mode not in _PER_PIXEL and self.mode not in _SUBSAMPLED:
            names = ", ".join([*_PER_PIXEL, *_SUBSAMPLED])
            raise ArgumentError(f"cvt_color: unknown mode {self.mode!r}; use one of {names}")
        check_images("cvt_color", images)
        if self.mode in _SUBSAMPLED:
            return _convert_frames(images, self.mode)
        channels, formula = _PER_PIXEL[self.mode]
        if images.shape[3] != channels:
            raise ShapeError(f"cvt_color: {self.mode} needs {channels} channel(s) last, not {images.shape}")
        if images.dtype != dtypes.uint8 and images.dtype not in dtypes.FLOATS:
            raise DTypeError(f"cvt_color: needs uint8 or floats, not {spec_of(images)}")
        wide = cast(images, dtypes.int32) if images.dtype == dtypes.uint8 else widen(images)
        return _join(formula(*unstack(wide, 3)), images.dtype)
