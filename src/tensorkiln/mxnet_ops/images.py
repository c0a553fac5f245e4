"""Operators that prepare and augment images, which are (height, width, channels) or batches of those."""

from collections.abc import Callable, Sequence

import numpy as np

from ..core import dtypes
from ..core.errors import ArgumentError, ShapeError
from ..core.extras import import_extra
from ..core.values import Array, Shape, Spec, Value, scalar
from ..ops import distributions
from ..ops.indexing import take
from ..ops.sampling import clamp
from ..prims import elementwise as e
from ..prims.broadcast import Sum
from ..prims.pointwise import cast
from ..prims.reduce import Max, Mean, Min
from ..prims.shape import move_axis
from . import sampling
from .attributes import Floats
from .host_calls import HostCall, opaque
from .rearranging import reverse
from .table import Run, define, operator

_GREY = np.array([0.299, 0.587, 0.114], np.float32)
# The principal components of ImageNet's colours, scaled by their eigenvalues (Krizhevsky et al., 2012).
_LIGHTING = np.asarray(
    np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
    * [55.46, 4.794, 1.148],
    np.float32,
)
_NEAREST, _LINEAR, _CUBIC, _AREA, _LANCZOS, _AUTOMATIC = 0, 1, 2, 3, 4, 9


def _check(data: Value) -> None:
    if data.ndim not in (3, 4):
        raise ShapeError(
            f"an image has three axes, and a batch of them four; shape {data.shape} has {data.ndim}"
        )


@operator("_image_to_tensor _npx__image_to_tensor")
def to_tensor(data: Value) -> Value:
    """Channels first, as float32 from 0 to 1."""
    _check(data)
    return move_axis(e.div(cast(data, dtypes.float32), 255), data.ndim - 1, data.ndim - 3)


@operator("_image_normalize _npx__image_normalize")
def normalize(data: Value, *, mean: Floats = (0.0,), std: Floats = (1.0,)) -> Value:
    """For images that have their channels first."""
    _check(data)
    if not {len(mean), len(std)} <= {1, data.shape[-3]}:
        raise ShapeError(
            f"mean {mean} and std {std} do not fit the {data.shape[-3]} channels of shape {data.shape}"
        )
    wide = cast(data, dtypes.float64 if data.dtype == dtypes.float64 else dtypes.float32)
    centre, spread = (np.array(x, wide.dtype).reshape(-1, 1, 1) for x in (mean, std))
    return cast(e.div(e.sub(wide, centre), spread), data.dtype)


@operator("_image_crop _npx__image_crop")
def crop(data: Value, *, x: int, y: int, width: int, height: int) -> Value:
    _check(data)
    if not (0 <= x < x + width <= data.shape[-2] and 0 <= y < y + height <= data.shape[-3]):
        raise ShapeError(f"{width} by {height} pixels from ({x}, {y}) do not lie in shape {data.shape}")
    return take(data, (..., slice(y, y + height), slice(x, x + width), slice(None)))


def _resized(data: Array, size: Shape, method: int) -> Sequence[list[Array]]:
    cv2 = import_extra("cv2", "vision", "Resizing images")
    images = np.ascontiguousarray(data).reshape(-1, *data.shape[-3:])
    exact = data.dtype in (dtypes.uint8, dtypes.float32, dtypes.float64)
    return ([cv2.resize(x if exact else x.astype(np.float32), size, interpolation=method) for x in images],)


@operator("_image_resize _npx__image_resize")
def resize(data: Value, *, size: Shape = (), keep_ratio: bool = False, interp: int = _LINEAR) -> Value:
    """`size` is (width, height), or one length: of both sides, or with `keep_ratio` of the shorter."""
    _check(data)
    height, width = data.shape[-3:-1]
    if (
        len(size) not in (1, 2)
        or min(*size, height, width) < 1
        or interp not in (*range(_LANCZOS + 1), _AUTOMATIC)
    ):
        raise ArgumentError(f"cannot resize shape {data.shape} to size {size} with interp {interp}")
    if len(size) == 1:
        size = tuple(size[0] * n // min(height, width) if keep_ratio else size[0] for n in (width, height))
    if interp == _AUTOMATIC:
        grows, shrinks = size[0] > width and size[1] > height, size[0] < width and size[1] < height
        interp = _CUBIC if grows else _AREA if shrinks else _LINEAR
    spec = Spec((*data.shape[:-3], size[1], size[0], data.shape[-1]), data.dtype)
    return HostCall(_resized, (spec,), (size, interp))(data)[0]


def _define_flip(name: str, axis: int) -> None:
    def flip(data: Value) -> Value:
        _check(data)
        return reverse(data, axis=(axis,))

    def flip_by_chance(data: Value, *, p: float = 0.5, run: Run) -> Value:
        return e.where(e.less(distributions.uniform(run.stream, ()), p), flip(data), data)

    define(f"_image_flip_{name} _npx__image_flip_{name}", flip)
    define(f"_image_random_flip_{name} _npx__image_random_flip_{name}", flip_by_chance)


_define_flip("left_right", -2)
_define_flip("top_bottom", -3)


def _adjusted(data: Value, change: Callable[[Value, Value], Value], amount: Value) -> Value:
    _check(data)
    if data.shape[-1] not in (1, 3):
        raise ShapeError(f"an image has one or three channels, not shape {data.shape}")
    found = change(cast(data, dtypes.float32), amount)
    return cast(clamp(found, 0, 255) if data.dtype == dtypes.uint8 else found, data.dtype)


def _grey(x: Value) -> Value:
    return x if x.shape[-1] == 1 else Sum((x.ndim - 1,))(e.mul(x, _GREY))


def _contrast(x: Value, factor: Value) -> Value:
    return e.add(e.mul(x, factor), e.mul(e.sub(1, factor), Mean((x.ndim - 3, x.ndim - 2))(_grey(x))))


def _saturation(x: Value, factor: Value) -> Value:
    return x if x.shape[-1] == 1 else e.add(e.mul(x, factor), e.mul(e.sub(1, factor), _grey(x)))


def _hue(x: Value, turns: Value) -> Value:
    """Turn the hue, which keeps each pixel's largest and smallest channel."""
    if x.shape[-1] == 1:
        return x
    red, green, blue = (take(x, (..., slice(at, at + 1))) for at in range(3))
    high, low = Max((x.ndim - 1,))(x), Min((x.ndim - 1,))(x)
    spread = e.sub(high, low)
    towards_green, towards_blue = (
        e.add(e.sub(blue, red), e.mul(spread, 2)),
        e.add(e.sub(red, green), e.mul(spread, 4)),
    )
    angle = e.where(
        e.equal(high, red), e.sub(green, blue), e.where(e.equal(high, green), towards_green, towards_blue)
    )
    sixths = e.mod(
        e.add(
            e.add(e.div(angle, e.maximum(spread, 1e-20)), e.mul(turns, 6)), np.array([5, 3, 1], np.float32)
        ),
        6,
    )
    return e.sub(high, e.mul(spread, clamp(e.minimum(sixths, e.sub(4, sixths)), 0, 1)))


_CHANGES: dict[str, Callable[[Value, Value], Value]] = {
    "brightness": e.mul,
    "contrast": _contrast,
    "saturation": _saturation,
    "hue": _hue,
}


def _define_random(name: str) -> None:
    def adjust(data: Value, *, min_factor: float, max_factor: float, run: Run) -> Value:
        bounds = scalar(min_factor, dtypes.float32), scalar(max_factor, dtypes.float32)
        return _adjusted(data, _CHANGES[name], sampling.uniform(run.stream, (), *bounds))

    define(f"_image_random_{name} _npx__image_random_{name}", adjust)


for _name in _CHANGES:
    _define_random(_name)


def _jittered(data: Value, key0: Array, key1: Array, *reaches: float) -> Sequence[Value]:
    generator, changes = np.random.default_rng([int(key0), int(key1)]), list(_CHANGES.values())
    for at in generator.permutation(len(changes)):
        if reaches[at] > 0:
            amount = generator.uniform(-reaches[at], reaches[at]) + (changes[at] is not _hue)
            data = _adjusted(data, changes[at], np.array(amount, np.float32))
    return (data,)


@operator("_image_random_color_jitter _npx__image_random_color_jitter")
def color_jitter(
    data: Value, *, brightness: float, contrast: float, saturation: float, hue: float, run: Run
) -> Value:
    """The four adjustments, in a random order."""
    call = opaque(_jittered, (Spec(data.shape, data.dtype),), brightness, contrast, saturation, hue)
    return call(data, *run.stream.next_key())[0]


def _lighting(x: Value, alpha: Value) -> Value:
    return x if x.shape[-1] == 1 else e.add(x, take(Sum((1,))(e.mul(_LIGHTING, alpha)), (..., 0)))


@operator("_image_adjust_lighting _npx__image_adjust_lighting")
def adjust_lighting(data: Value, *, alpha: Floats) -> Value:
    return _adjusted(data, _lighting, np.array(alpha, np.float32))


@operator("_image_random_lighting _npx__image_random_lighting")
def random_lighting(data: Value, *, alpha_std: float = 0.05, run: Run) -> Value:
    return _adjusted(data, _lighting, e.mul(distributions.normal(run.stream, (3,)), alpha_std))
