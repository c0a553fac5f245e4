"""Transforms that move pixels, and annotations with them.

`apply` settles the geometry for one sample and keeps it in attributes, which subclasses read.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from megengine.data.transform.vision import functional as F
from megengine.data.transform.vision.base import Order, VisionTransform
from megengine.data.transform.vision.functional import INTER_LINEAR, INTER_NEAREST, Array
from tensorkiln.core.errors import ArgumentError
from tensorkiln.data.images import opencv

Size = int | Sequence[int]
Colour = float | Sequence[float]


class Pad(VisionTransform):
    """Adds borders. `size` is one width, (bottom, right) or (top, bottom, left, right)."""

    def __init__(
        self, size: Size = 0, value: Colour = 0, mask_value: int = 0, *, order: Order = None
    ) -> None:
        super().__init__(order)
        widths = tuple(size) if isinstance(size, Sequence) else (size,) * 4
        if len(widths) == 2:
            widths = (0, widths[0], 0, widths[1])
        if len(widths) != 4 or min(widths) < 0:
            raise ValueError(f"Pad: size must be one, two or four widths of 0 or more, but got {size}")
        if not isinstance(mask_value, int | np.integer):
            raise ValueError(f"Pad: mask_value must be an integer, but got {mask_value!r}")
        self.size = widths
        self.value = value
        self.mask_value = mask_value

    def _apply_image(self, image: Array) -> Array:
        return F.pad(image, self.size, self.value)

    def _apply_coords(self, coords: Array) -> Array:
        return _shifted(coords, self.size[2], self.size[0])

    def _apply_mask(self, mask: Array) -> Array:
        return F.pad(mask, self.size, self.mask_value)


class _Rescale(VisionTransform):
    """Scales the whole image. `_get_shape` returns its height and width before and after."""

    def __init__(self, interpolation: int, order: Order) -> None:
        super().__init__(order)
        opencv()
        self.interpolation = interpolation

    def apply(self, input: Any) -> Any:
        """Resize one sample."""
        self._shape_info = self._get_shape(F._checked(self._get_image(input)))
        return super().apply(input)

    def _get_shape(self, image: Array) -> tuple[int, int, int, int]:
        raise NotImplementedError

    def _resized(self, image: Array, interpolation: int) -> Array:
        before, after = self._shape_info[:2], self._shape_info[2:]
        return image if before == after else F.resize(image, after, interpolation)

    def _apply_image(self, image: Array) -> Array:
        return self._resized(image, self.interpolation)

    def _apply_coords(self, coords: Array) -> Array:
        height, width, new_height, new_width = self._shape_info
        return _scaled(coords, new_width / width, new_height / height)

    def _apply_mask(self, mask: Array) -> Array:
        return self._resized(mask, INTER_NEAREST)


class Resize(_Rescale):
    """Scales to (height, width) or, given one number, until the shorter side has that length."""

    def __init__(self, output_size: Size, interpolation: int = INTER_LINEAR, *, order: Order = None) -> None:
        super().__init__(interpolation, order)
        _height_and_width(output_size)
        self.output_size = output_size

    def _get_shape(self, image: Array) -> tuple[int, int, int, int]:
        height, width = image.shape[:2]
        new_height, new_width = _height_and_width(self.output_size)
        if isinstance(self.output_size, int | np.integer):
            shorter = min(height, width)
            new_height, new_width = new_height * height // shorter, new_width * width // shorter
        return height, width, new_height, new_width


class ShortestEdgeResize(_Rescale):
    """Scales the shorter side to a length drawn from `min_size`, keeping the longer within `max_size`.

    `sample_style` says whether `min_size` is a "range" with both ends, or a "choice" of lengths.
    """

    def __init__(
        self,
        min_size: Size,
        max_size: int,
        sample_style: str = "range",
        interpolation: int = INTER_LINEAR,
        *,
        order: Order = None,
    ) -> None:
        super().__init__(interpolation, order)
        if sample_style not in ("range", "choice"):
            raise NotImplementedError(f"sample_style must be 'range' or 'choice', but got {sample_style!r}")
        self.sample_style = sample_style
        self.min_size = (min_size, min_size) if isinstance(min_size, int | np.integer) else min_size
        self.max_size = max_size

    def _get_shape(self, image: Array) -> tuple[int, int, int, int]:
        height, width = image.shape[:2]
        if self.sample_style == "range":
            size = np.random.randint(self.min_size[0], self.min_size[1] + 1)
        else:
            size = np.random.choice(self.min_size)
        scale = size / min(height, width)
        sides = (size, scale * width) if height < width else (scale * height, size)
        shrink = min(self.max_size / max(sides), 1)
        return height, width, max(round(sides[0] * shrink), 1), max(round(sides[1] * shrink), 1)


class RandomResize(_Rescale):
    """Scales both sides by one factor drawn from `scale_range`."""

    def __init__(
        self, scale_range: Sequence[float], interpolation: int = INTER_LINEAR, *, order: Order = None
    ) -> None:
        super().__init__(interpolation, order)
        self.scale_range = scale_range

    def _get_shape(self, image: Array) -> tuple[int, int, int, int]:
        height, width = image.shape[:2]
        scale = np.random.uniform(self.scale_range[0], self.scale_range[1])
        return height, width, max(round(height * scale), 1), max(round(width * scale), 1)


class RandomCrop(VisionTransform):
    """Pads by `padding_size`, then cuts out a random window. An image that is too small is padded further."""

    def __init__(
        self,
        output_size: Size,
        padding_size: Size = 0,
        padding_value: Colour = (0, 0, 0),
        padding_maskvalue: int = 0,
        *,
        order: Order = None,
    ) -> None:
        super().__init__(order)
        self.output_size = _height_and_width(output_size)
        self.pad = Pad(padding_size, padding_value, padding_maskvalue)
        self.padding_value = padding_value
        self.padding_maskvalue = padding_maskvalue

    def apply(self, input: Any) -> Any:
        """Crop one sample."""
        if any(self.pad.size) or isinstance(self.padding_value, float):
            self.pad.order = self.order
            input = self.pad.apply(input)
        self._h, self._w = self._image_size(input)
        self._th, self._tw = self.output_size
        self._x = np.random.randint(0, max(self._w - self._tw, 0) + 1)
        self._y = np.random.randint(0, max(self._h - self._th, 0) + 1)
        return super().apply(input)

    def _cropped(self, image: Array, fill: Colour) -> Array:
        if self._th > self._h or self._tw > self._w:
            image = F.pad(image, (0, max(self._th - self._h, 0), 0, max(self._tw - self._w, 0)), fill)
        return image[self._y : self._y + self._th, self._x : self._x + self._tw]

    def _apply_image(self, image: Array) -> Array:
        return self._cropped(image, self.padding_value)

    def _apply_coords(self, coords: Array) -> Array:
        return _shifted(coords, -self._x, -self._y)

    def _apply_mask(self, mask: Array) -> Array:
        return self._cropped(mask, self.padding_maskvalue)


class RandomResizedCrop(VisionTransform):
    """Cuts out a window of random area and aspect ratio, and scales it to `output_size`."""

    def __init__(
        self,
        output_size: Size,
        scale_range: Sequence[float] = (0.08, 1.0),
        ratio_range: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: int = INTER_LINEAR,
        *,
        order: Order = None,
    ) -> None:
        super().__init__(order)
        for name, (low, high) in (("scale_range", scale_range), ("ratio_range", ratio_range)):
            if low > high:
                raise ArgumentError(f"RandomResizedCrop: {name} must be (min, max), but got {(low, high)}")
        opencv()
        self.output_size = _height_and_width(output_size)
        self.scale_range = scale_range
        self.ratio_range = ratio_range
        self.interpolation = interpolation

    def apply(self, input: Any) -> Any:
        """Crop and resize one sample."""
        self._coord_info = self._get_coord(F._checked(self._get_image(input)))
        return super().apply(input)

    def _get_coord(self, image: Array) -> tuple[int, int, int, int]:
        """Return the window's x, y, width and height."""
        height, width = image.shape[:2]
        narrowest, widest = self.ratio_range
        for _ in range(10):
            area = np.random.uniform(self.scale_range[0], self.scale_range[1]) * (height * width)
            ratio = math.exp(np.random.uniform(math.log(narrowest), math.log(widest)))
            w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < w <= width and 0 < h <= height:
                return np.random.randint(0, width - w + 1), np.random.randint(0, height - h + 1), w, h
        # None fitted, so take the largest central window of an allowed shape.
        w = max(min(width, round(height * widest)), 1)
        h = max(min(height, round(width / narrowest)), 1)
        return (width - w) // 2, (height - h) // 2, w, h

    def _cropped(self, image: Array, interpolation: int) -> Array:
        x, y, w, h = self._coord_info
        return F.resize(image[y : y + h, x : x + w], self.output_size, interpolation)

    def _apply_image(self, image: Array) -> Array:
        return self._cropped(image, self.interpolation)

    def _apply_coords(self, coords: Array) -> Array:
        x, y, w, h = self._coord_info
        return _scaled(_shifted(coords, -x, -y), self.output_size[1] / w, self.output_size[0] / h)

    def _apply_mask(self, mask: Array) -> Array:
        return self._cropped(mask, INTER_NEAREST)


class CenterCrop(VisionTransform):
    """Cuts out the middle of the image."""

    def __init__(self, output_size: Size, *, order: Order = None) -> None:
        super().__init__(order)
        self.output_size = _height_and_width(output_size)

    def apply(self, input: Any) -> Any:
        """Crop one sample."""
        self._coord_info = self._get_coord(F._checked(self._get_image(input)))
        return super().apply(input)

    def _get_coord(self, image: Array) -> tuple[int, int]:
        spare_y, spare_x = image.shape[0] - self.output_size[0], image.shape[1] - self.output_size[1]
        if spare_y < 0 or spare_x < 0:
            raise ArgumentError(
                f"CenterCrop: cannot cut {self.output_size} from an image of {image.shape[:2]}"
            )
        return round(spare_x / 2), round(spare_y / 2)

    def _apply_image(self, image: Array) -> Array:
        (x, y), (height, width) = self._coord_info, self.output_size
        return image[y : y + height, x : x + width]

    def _apply_coords(self, coords: Array) -> Array:
        return _shifted(coords, -self._coord_info[0], -self._coord_info[1])

    _apply_mask = _apply_image  # type: ignore[assignment]


class _RandomFlip(VisionTransform):
    _horizontal: bool

    def __init__(self, prob: float = 0.5, *, order: Order = None) -> None:
        super().__init__(order)
        self.prob = prob

    def apply(self, input: Any) -> Any:
        """Mirror one sample, or leave it."""
        self._flipped = np.random.random() < self.prob
        self._h, self._w = self._image_size(input)
        return super().apply(input)

    def _apply_image(self, image: Array) -> Array:
        return F.flip(image, int(self._horizontal)) if self._flipped else image

    def _apply_coords(self, coords: Array) -> Array:
        if not self._flipped:
            return coords
        axis, extent = (0, self._w) if self._horizontal else (1, self._h)
        mirrored = _signed_copy(coords)
        mirrored[..., axis] = extent - mirrored[..., axis]
        return mirrored

    _apply_mask = _apply_image  # type: ignore[assignment]


class RandomHorizontalFlip(_RandomFlip):
    """Mirrors left to right with probability `prob`."""

    _horizontal = True


class RandomVerticalFlip(_RandomFlip):
    """Mirrors top to bottom with probability `prob`."""

    _horizontal = False


def _height_and_width(size: Size) -> tuple[int, int]:
    sides = np.ravel(size).tolist()
    if not all(isinstance(side, int) for side in sides):
        raise TypeError(f"output_size must be made of integers, but got {size!r}")
    if len(sides) not in (1, 2) or min(sides) <= 0:
        raise ValueError(f"output_size must be a positive length or (height, width), but got {size!r}")
    return sides[0], sides[-1]


def _signed_copy(coords: Array) -> Array:
    """Copy into a type that can hold points outside the image."""
    coords = np.asarray(coords)
    return coords.astype(
        coords.dtype if coords.dtype.kind == "f" else np.promote_types(coords.dtype, np.int32)
    )


def _shifted(coords: Array, x: int, y: int) -> Array:
    shifted = _signed_copy(coords)
    shifted[..., 0] += x
    shifted[..., 1] += y
    return shifted


def _scaled(coords: Array, x: float, y: float) -> Array:
    coords = np.asarray(coords)
    scaled = coords.astype(coords.dtype if coords.dtype.kind == "f" else np.float32)
    scaled[..., 0] *= x
    scaled[..., 1] *= y
    return scaled
