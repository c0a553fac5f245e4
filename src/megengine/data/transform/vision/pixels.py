"""Transforms of pixel values and their layout. Colours are blue, green, red, up to 255."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from megengine.data.transform.vision import functional as F
from megengine.data.transform.vision.base import Compose, Order, VisionTransform
from megengine.data.transform.vision.functional import Array
from tensorkiln.core.errors import ArgumentError
from tensorkiln.core.extras import import_extra
from tensorkiln.data.images import opencv


class _PixelTransform(VisionTransform):
    """Leaves annotations as they are."""

    def _apply_coords(self, coords: Array) -> Array:
        return coords

    def _apply_mask(self, mask: Array) -> Array:
        return mask


class ToMode(_PixelTransform):
    """Reorders images and masks from (height, width, channels) to "CHW", the only `mode`."""

    def __init__(self, mode: str = "CHW", *, order: Order = None) -> None:
        super().__init__(order)
        if mode != "CHW":
            raise ArgumentError(f"ToMode: mode must be 'CHW', but got {mode!r}")
        self.mode = mode

    def _apply_image(self, image: Array) -> Array:
        return np.ascontiguousarray(F._checked(np.asarray(image)).transpose(2, 0, 1))

    _apply_mask = _apply_image  # type: ignore[assignment]


class Normalize(_PixelTransform):
    """Computes (image - mean) / std, with one value for all channels or one for each."""

    def __init__(self, mean: ArrayLike = 0.0, std: ArrayLike = 1.0, *, order: Order = None) -> None:
        super().__init__(order)
        self.mean = np.array(mean, np.float32)
        self.std = np.array(std, np.float32)

    def _apply_image(self, image: Array) -> Array:
        image, mean, std = np.asarray(image), np.asarray(self.mean), np.asarray(self.std)
        if image.ndim == 3 and mean.shape == std.shape == image.shape[2:]:
            # Spread over a row, the statistics give NumPy a long inner loop (`bench run loaders`).
            mean, std = (values[None].repeat(image.shape[1], axis=0) for values in (mean, std))
            result = image.astype(np.result_type(image, mean, std), order="C")
            result -= mean
            result /= std
            return result
        try:
            return np.asarray((image - mean) / std)
        except ValueError:
            raise ValueError(
                f"Normalize: mean {mean.shape} and std {std.shape} do not fit shape {image.shape}; "
                "channels come last, so put it before ToMode"
            ) from None


class GaussianNoise(_PixelTransform):
    """Adds normal noise to every pixel. `mean` and `std` are fractions of 255."""

    def __init__(self, mean: ArrayLike = 0.0, std: ArrayLike = 1.0, *, order: Order = None) -> None:
        super().__init__(order)
        self.mean, self.std = np.array(mean, np.float32), np.array(std, np.float32)

    def _apply_image(self, image: Array) -> Array:
        return _clipped(image + np.random.normal(self.mean, self.std, image.shape) * 255, image)


class _Blend(_PixelTransform):
    """Scales each pixel's distance from a reference by a factor within `value` of 1."""

    def __init__(self, value: float, *, order: Order = None) -> None:
        super().__init__(order)
        if value < 0:
            raise ValueError(f"{self!r}: value must not be negative, but got {value}")
        self.value = value

    def _reference(self, image: Array) -> Any:
        raise NotImplementedError

    def _apply_image(self, image: Array) -> Array:
        if self.value == 0:
            return image
        factor = np.random.uniform(max(0, 1 - self.value), 1 + self.value)
        blended = image.astype(np.float32)
        offset = self._reference(blended) * (1 - factor)
        blended *= factor
        blended += offset
        return _clipped(blended, image)


class BrightnessTransform(_Blend):
    """Multiplies brightness by a random factor from 1 - value to 1 + value."""

    def _reference(self, image: Array) -> Any:
        return 0.0


class ContrastTransform(_Blend):
    """Multiplies contrast by a random factor from 1 - value to 1 + value."""

    def _reference(self, image: Array) -> Any:
        return float((image if image.shape[-1] == 1 else F.to_gray(image)).mean())


class SaturationTransform(_Blend):
    """Multiplies saturation by a random factor from 1 - value to 1 + value."""

    def _reference(self, image: Array) -> Any:
        return image if image.shape[-1] == 1 else opencv().merge([F.to_gray(image)] * image.shape[-1])


class HueTransform(_PixelTransform):
    """Turns hues by up to `value` of a full circle, either way."""

    def __init__(self, value: float, *, order: Order = None) -> None:
        super().__init__(order)
        if not 0 <= value <= 0.5:
            raise ValueError(f"HueTransform: value must be from 0 to 0.5, but got {value}")
        self.value = value

    def _apply_image(self, image: Array) -> Array:
        if self.value == 0 or F._checked(image).shape[2] == 1:
            return image
        cv2 = opencv()
        hsv = cv2.cvtColor(image.astype(np.uint8, copy=False), cv2.COLOR_BGR2HSV_FULL)
        # A hue fills a byte, so overflow takes it round the circle.
        hsv[..., 0] += np.uint8(int(np.random.uniform(-self.value, self.value) * 255) % 256)
        return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR_FULL), image.dtype)


class ColorJitter(VisionTransform):
    """Changes brightness, contrast, saturation and hue by random amounts, in a random order."""

    def __init__(
        self,
        brightness: float = 0,
        contrast: float = 0,
        saturation: float = 0,
        hue: float = 0,
        *,
        order: Order = None,
    ) -> None:
        super().__init__(order)
        kinds = (BrightnessTransform, ContrastTransform, SaturationTransform, HueTransform)
        amounts = (brightness, contrast, saturation, hue)
        steps = [kind(amount) for kind, amount in zip(kinds, amounts, strict=True) if amount != 0]
        self.transforms = Compose(steps, shuffle_indices=[range(1, len(steps) + 1)], order=order)

    def apply(self, input: Any) -> Any:
        """Recolour one sample."""
        # An enclosing Compose may have changed the order.
        self.transforms.order = self.order
        self.transforms._set_order()
        return self.transforms.apply(input)


class Lighting(_PixelTransform):
    """Shifts all pixels along the principal components of ImageNet's colours, by normal amounts."""

    def __init__(self, scale: float, *, order: Order = None) -> None:
        super().__init__(order)
        if scale < 0:
            raise ValueError(f"Lighting: scale must not be negative, but got {scale}")
        self.scale = scale
        self.eigvec = np.array(
            [[-0.5836, -0.6948, 0.4203], [-0.5808, -0.0045, -0.814], [-0.5675, 0.7192, 0.4009]]
        )
        self.eigval = np.array([0.2175, 0.0188, 0.0045])

    def _apply_image(self, image: Array) -> Array:
        if self.scale == 0:
            return image
        shift = self.eigvec @ (np.random.normal(scale=self.scale * 255, size=3) * self.eigval)
        return _clipped(image + np.tile(shift, (image.shape[1], 1)), image)


class TorchTransformCompose(VisionTransform):
    """Passes the image, as an RGB Pillow image, through functions such as torchvision's transforms.

    A result with three channels last goes back to blue, green, red. Any other is kept as it is.
    """

    def __init__(self, transforms: Sequence[Callable[[Any], Any]], *, order: Order = None) -> None:
        super().__init__(order)
        self.transforms = transforms

    def _apply_image(self, image: Array) -> Array:
        pillow = import_extra("PIL.Image", "vision", "TorchTransformCompose")
        picture = pillow.fromarray(image[..., 0] if image.shape[2:] == (1,) else image[..., ::-1])
        for transform in self.transforms:
            picture = transform(picture)
        result = np.atleast_3d(np.asarray(picture))
        return (result[..., ::-1] if result.shape[2] == 3 else result).copy()


def _clipped(values: Array, like: Array) -> Array:
    return values.clip(0, 255, out=values).astype(like.dtype, copy=False)
