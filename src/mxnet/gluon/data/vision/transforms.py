"""Blocks that prepare and augment an image of (height, width, channels)."""

import random
from typing import Any

from tensorkiln.core.errors import ArgumentError

from .... import image
from ....util import is_np_array
from ...block import Block, HybridBlock
from ...nn import Sequential


def _pair(size: Any) -> Any:
    return tuple(size) if isinstance(size, list | tuple) else (size, size)


def _apply(F: Any, name: str, x: Any, /, **settings: Any) -> Any:
    if is_np_array():
        return getattr(F.image, name)(x.as_nd_ndarray(), **settings).as_np_ndarray()
    return getattr(F.image, name)(x, **settings)


class _ImageOperator(HybridBlock):
    def __init__(self, operator: str, **settings: Any) -> None:
        super().__init__()
        self._operator, self._settings = operator, settings

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return _apply(F, self._operator, x, **self._settings)


class Compose(Sequential):
    """Applies `transforms` in order. They are not hybridized, which would compile for each size of image."""

    def __init__(self, transforms: Any) -> None:
        super().__init__()
        self.add(*transforms)


class Cast(HybridBlock):
    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__()
        self._dtype = dtype

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x.astype(self._dtype)


class ToTensor(_ImageOperator):
    """Channels first, as float32 from 0 to 1."""

    def __init__(self) -> None:
        super().__init__("to_tensor")


class Normalize(_ImageOperator):
    """For images that have their channels first."""

    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        super().__init__("normalize", mean=mean, std=std)


class Resize(_ImageOperator):
    """To (width, height); or to one length, of both sides or with `keep_ratio` of the shorter."""

    def __init__(self, size: Any, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__("resize", size=size, keep_ratio=keep_ratio, interp=interpolation)


class CropResize(_ImageOperator):
    def __init__(
        self, x: int, y: int, width: int, height: int, size: Any = None, interpolation: int | None = None
    ) -> None:
        super().__init__("crop", x=x, y=y, width=width, height=height)
        self._size, self._interpolation = size, 1 if interpolation is None else interpolation

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        part = super().hybrid_forward(F, x)
        return _apply(F, "resize", part, size=self._size, interp=self._interpolation) if self._size else part


class CenterCrop(Block):
    def __init__(self, size: Any, interpolation: int = 1) -> None:
        super().__init__()
        self._args = _pair(size), interpolation

    def forward(self, x: Any) -> Any:
        return image.center_crop(x, *self._args)[0]


class RandomResizedCrop(Block):
    """A part with a share of the area in `scale` and an aspect ratio in `ratio`, resized to `size`."""

    def __init__(
        self, size: Any, scale: Any = (0.08, 1.0), ratio: Any = (3 / 4, 4 / 3), interpolation: int = 1
    ) -> None:
        super().__init__()
        self._args = _pair(size), scale, ratio, interpolation

    def forward(self, x: Any) -> Any:
        return image.random_size_crop(x, *self._args)[0]


class Rotate(Block):
    """For float32 images that have their channels first."""

    def __init__(self, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False) -> None:
        super().__init__()
        self._args = rotation_degrees, zoom_in, zoom_out

    def forward(self, x: Any) -> Any:
        return image.imrotate(x, *self._args)


class RandomRotation(Block):
    """`Rotate`, by an angle between the limits."""

    def __init__(
        self, angle_limits: Any, zoom_in: bool = False, zoom_out: bool = False, rotate_with_proba: float = 1.0
    ) -> None:
        super().__init__()
        if angle_limits[0] >= angle_limits[1] or not 0 <= rotate_with_proba <= 1:
            raise ArgumentError(
                f"need rising limits and a probability, not {angle_limits} and {rotate_with_proba}"
            )
        self._args, self._chance = (angle_limits, zoom_in, zoom_out), rotate_with_proba

    def forward(self, x: Any) -> Any:
        return image.random_rotate(x, *self._args) if random.random() < self._chance else x


class RandomApply(Sequential):
    """Applies the block `transforms` with probability `p`."""

    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__()
        self.transforms, self.p = Compose(transforms) if isinstance(transforms, list) else transforms, p

    def forward(self, x: Any) -> Any:
        return self.transforms(x) if random.random() < self.p else x


class RandomFlipLeftRight(_ImageOperator):
    def __init__(self) -> None:
        super().__init__("random_flip_left_right")


class RandomFlipTopBottom(_ImageOperator):
    def __init__(self) -> None:
        super().__init__("random_flip_top_bottom")


class RandomBrightness(_ImageOperator):
    def __init__(self, brightness: float) -> None:
        super().__init__("random_brightness", min_factor=max(0, 1 - brightness), max_factor=1 + brightness)


class RandomContrast(_ImageOperator):
    def __init__(self, contrast: float) -> None:
        super().__init__("random_contrast", min_factor=max(0, 1 - contrast), max_factor=1 + contrast)


class RandomSaturation(_ImageOperator):
    def __init__(self, saturation: float) -> None:
        super().__init__("random_saturation", min_factor=max(0, 1 - saturation), max_factor=1 + saturation)


class RandomHue(_ImageOperator):
    def __init__(self, hue: float) -> None:
        super().__init__("random_hue", min_factor=max(0, 1 - hue), max_factor=1 + hue)


class RandomColorJitter(_ImageOperator):
    def __init__(
        self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0
    ) -> None:
        super().__init__(
            "random_color_jitter", brightness=brightness, contrast=contrast, saturation=saturation, hue=hue
        )


class RandomLighting(_ImageOperator):
    def __init__(self, alpha: float) -> None:
        super().__init__("random_lighting", alpha_std=alpha)
