"""Operations on images of shape (height, width, channels)."""

import functools
import random
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec

import numpy as np
from numpy.typing import NDArray

from tensorkiln.data.images import opencv

Array = NDArray[Any]
P = ParamSpec("P")

# OpenCV's numbers, so that signatures need not import it.
INTER_NEAREST, INTER_LINEAR = 0, 1


def wrap_keepdims(func: Callable[Concatenate[Array, P], Array]) -> Callable[Concatenate[Array, P], Array]:
    """Decorate an image function, to put back the axis that OpenCV drops for a single channel."""

    @functools.wraps(func)
    def keeping(image: Array, /, *args: P.args, **kwargs: P.kwargs) -> Array:
        return np.atleast_3d(func(_checked(image), *args, **kwargs))

    return keeping


def to_gray(image: Array) -> Array:
    """Convert blue, green and red to one channel of grey."""
    cv2 = opencv()
    return np.atleast_3d(cv2.cvtColor(_checked(image), cv2.COLOR_BGR2GRAY))


def to_bgr(image: Array) -> Array:
    """Repeat one channel of grey as blue, green and red."""
    if _checked(image).shape[2] != 1:
        raise ValueError(f"to_bgr: the image must have one channel, but has shape {image.shape}")
    return np.repeat(image, 3, axis=2)


def pad(input: Array, size: Sequence[int], value: float | Sequence[float]) -> Array:
    """Add (top, bottom, left, right) borders of the colour `value`.

    As in OpenCV, channels that `value` does not reach get 0. A single float makes the result float32.
    """
    height, width, channels = _checked(input).shape
    if len(size) != 4 or min(size) < 0:
        raise ValueError(f"pad: size must be four widths (top, bottom, left, right) of 0 or more, not {size}")
    top, bottom, left, right = size
    dtype: Any = np.dtype(np.float32) if isinstance(value, float) else input.dtype
    padded = np.zeros((top + height + bottom, left + width + right, channels), dtype)
    colour = np.ravel(value)[:channels]
    if colour.any():
        if dtype.kind in "iu":
            colour = np.clip(np.rint(colour), np.iinfo(dtype).min, np.iinfo(dtype).max)
        padded[:1, :, : len(colour)] = colour
        padded[1:] = padded[:1]
    padded[top : top + height, left : left + width] = input
    return padded


def flip(image: Array, flipCode: int) -> Array:
    """Mirror left to right if `flipCode` is positive, top to bottom if it is 0, and both if negative."""
    rows = _checked(image)[::-1] if flipCode <= 0 else image
    if flipCode == 0:
        return rows.copy()
    if image.shape[2] > 4:
        return rows[:, ::-1].copy()
    # NumPy is slow on an inner loop of three elements; channel by channel, that loop is a whole row.
    flipped = np.empty(image.shape, image.dtype)
    for channel in range(image.shape[2]):
        flipped[..., channel] = rows[:, ::-1, channel]
    return flipped


def resize(input: Array, size: Sequence[int], interpolation: int | Sequence[int] = INTER_LINEAR) -> Array:
    """Scale to `size`, which is (height, width), by an OpenCV method or a random one of several."""
    if len(size) != 2 or min(size) <= 0:
        raise ValueError(f"resize: size must be a positive (height, width), but got {size}")
    if isinstance(interpolation, Sequence):
        interpolation = random.choice(interpolation)
    return np.atleast_3d(opencv().resize(_checked(input), (size[1], size[0]), interpolation=interpolation))


def _checked(image: Array) -> Array:
    if image.ndim != 3:
        hint = "; use image[..., None] for a grey one" if image.ndim == 2 else ""
        raise ValueError(f"an image must have shape (height, width, channels), but got {image.shape}{hint}")
    return image
