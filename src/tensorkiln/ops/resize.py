"""Resizing (batch, channels, *spatial) images by interpolation. The edge pixels repeat outwards."""

import functools
import math

import numpy as np

from ..core.dtypes import DType
from ..core.errors import ShapeError
from ..core.interpreter import no_transforms
from ..core.values import Array, Shape, Value, concrete
from ..prims.shape import reshape
from ..prims.weighted import weighted_gather
from .sampling import TAPS, as_floats, as_pixels, from_rows, tap_weights, to_rows
from .whole import exported_whole

# One pass over all axes saves an intermediate image, but reads a table with an entry per tap and pixel.
_JOINT_TAPS = 4
_JOINT_CHANNELS = 16
_JOINT_PIXELS = 1 << 16


def _axis_taps(old: int, new: int, method: str, align_corners: bool) -> tuple[Array, Array]:
    """The (taps, new) weights and source positions along one axis."""
    if old == new:
        return np.ones((1, new)), np.arange(new)[None]
    if method == "nearest":
        # float32, because its rounding decides which pixel the originals take.
        index = np.arange(new, dtype=np.float32) / (np.float32(new) / np.float32(old))
        return np.ones((1, new)), np.minimum(index.astype(int), old - 1)[None]
    if align_corners:
        coordinate = np.arange(new) * (old - 1) / max(new - 1, 1)
    else:
        coordinate = (np.arange(new) + 0.5) * old / new - 0.5
    with no_transforms():
        weight = concrete(tap_weights(method, coordinate.reshape(1, 1, new)))[0]
    return weight, np.clip(np.floor(coordinate).astype(int) + np.array(TAPS[method])[:, None], 0, old - 1)


@functools.lru_cache(maxsize=64)
def _taps(old: Shape, new: Shape, method: str, align_corners: bool, dtype: DType) -> tuple[Array, Array]:
    """The weight and index with which `weighted_gather` resizes these neighbouring axes at once."""
    weight: Array = np.ones((1, 1))
    index: Array = np.zeros((1, 1), int)
    for before, after in zip(old, new, strict=True):
        axis_weight, axis_index = _axis_taps(before, after, method, align_corners)
        weight = np.kron(weight, axis_weight)
        index = (index[:, None, :, None] * before + axis_index[:, None]).reshape(weight.shape)
    tables = weight.astype(dtype)[None], index.astype(np.int32)[None]
    for table in tables:
        table.flags.writeable = False
    return tables


def _passes(old: Shape, new: Shape, channels: int, method: str) -> list[slice]:
    """The runs of spatial axes that are resized together, in order."""
    few_taps = len(TAPS[method]) ** len(new) <= _JOINT_TAPS
    if few_taps and channels >= _JOINT_CHANNELS and math.prod(new) <= _JOINT_PIXELS:
        return [slice(0, len(new))]
    # Inner axes move the shortest rows, so they go when the image is smallest.
    shrinking = [axis for axis in range(len(new)) if new[axis] < old[axis]]
    growing = [axis for axis in range(len(new)) if new[axis] > old[axis]]
    return [slice(axis, axis + 1) for axis in shrinking + growing[::-1]]


@exported_whole
def resize(images: Value, size: Shape, method: str, align_corners: bool = False) -> Value:
    """Interpolate with a filter from `TAPS`.

    The outer edges of the two images coincide, or with `align_corners` the centres of their corner pixels.
    """
    batch, channels, *spatial = images.shape
    if min(*size, *spatial) < 1:
        raise ShapeError(f"interpolate: cannot resize {tuple(spatial)} to {size}; lengths must be positive")
    if tuple(spatial) == size:
        return images
    rows = to_rows(as_floats(images))
    for axes in _passes(tuple(spatial), size, channels, method):
        outer, inner = math.prod(spatial[: axes.start]), math.prod(spatial[axes.stop :])
        rows = reshape(rows, (batch * outer, math.prod(spatial[axes]), inner * channels))
        taps = _taps(tuple(spatial[axes]), size[axes], method, align_corners, rows.dtype)
        rows = weighted_gather(rows, *taps)
        spatial[axes] = size[axes]
    return as_pixels(from_rows(reshape(rows, (batch, math.prod(size), channels)), batch, size), images.dtype)
