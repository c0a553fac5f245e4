"""Augmenters: functions of an image that can describe themselves."""

import json
import random
from typing import Any

import numpy as np

from tensorkiln.core.errors import ArgumentError
from tensorkiln.data.record_augmentation import GREY_WEIGHTS, LIGHT_VALUES, LIGHT_VECTORS

from .._host_arrays import from_host, to_host
from ..ndarray import NDArray
from ._functions import Size, center_crop, imresize, random_crop, random_size_crop, resize_short

__all__ = [
    "Augmenter", "BrightnessJitterAug", "CastAug", "CenterCropAug", "ColorJitterAug", "ColorNormalizeAug",
    "ContrastJitterAug", "CreateAugmenter", "ForceResizeAug", "HorizontalFlipAug", "HueJitterAug",
    "LightingAug", "RandomCropAug", "RandomGrayAug", "RandomOrderAug", "RandomSizedCropAug", "ResizeAug",
    "SaturationJitterAug", "SequentialAug",
]  # fmt: skip

_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_FROM_YIQ = np.array([[1.0, 0.956, 0.621], [1.0, -0.272, -0.647], [1.0, -1.107, 1.705]])


class Described:
    """Keeps its keyword arguments, for `dumps`."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = {
            k: to_host(x).tolist() if isinstance(x, NDArray | np.ndarray) else x for k, x in kwargs.items()
        }

    def _keep(self, **settings: Any) -> None:
        Described.__init__(self, **settings)
        vars(self).update(settings)

    def __getattr__(self, name: str) -> Any:
        # Tells type checkers that `_keep` makes attributes.
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def dumps(self) -> Any:
        """The class's name and arguments, as JSON."""
        return json.dumps([type(self).__name__.lower(), self._kwargs])


class Augmenter(Described):
    """The base of augmenters."""

    def __call__(self, src: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class SequentialAug(Augmenter):
    """Applies `ts` in order."""

    def __init__(self, ts: list[Any]) -> None:
        super().__init__()
        self.ts = ts

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), [step.dumps() for step in self.ts]]

    def __call__(self, src: Any) -> Any:
        for step in self.ts:
            src = step(src)
        return src


class RandomOrderAug(SequentialAug):
    """Applies `ts` in a random order."""

    def __call__(self, src: Any) -> Any:
        random.shuffle(self.ts)
        return super().__call__(src)


class _Sized(Augmenter):
    def __init__(self, size: Any, interp: int = 2) -> None:
        self._keep(size=size, interp=interp)


class ResizeAug(_Sized):
    def __call__(self, src: Any) -> Any:
        return resize_short(src, self.size, self.interp)


class ForceResizeAug(_Sized):
    def __call__(self, src: Any) -> Any:
        return imresize(src, self.size[0], self.size[1], self.interp)


class RandomCropAug(_Sized):
    def __call__(self, src: Any) -> Any:
        return random_crop(src, self.size, self.interp)[0]


class CenterCropAug(_Sized):
    def __call__(self, src: Any) -> Any:
        return center_crop(src, self.size, self.interp)[0]


class RandomSizedCropAug(Augmenter):
    def __init__(self, size: Size, area: Any, ratio: Any, interp: int = 2, **kwargs: Any) -> None:
        self._keep(size=size, area=kwargs.pop("min_area", area), ratio=ratio, interp=interp)
        if kwargs:
            raise ArgumentError(f"RandomSizedCropAug has no argument {', '.join(kwargs)}")

    def __call__(self, src: Any) -> Any:
        return random_size_crop(src, self.size, self.area, self.ratio, self.interp)[0]


def _blended(src: Any, other: Any, reach: float) -> Any:
    factor = 1 + random.uniform(-reach, reach)
    return from_host(to_host(src) * factor + other * (1 - factor), src.dtype)


class BrightnessJitterAug(Augmenter):
    def __init__(self, brightness: float) -> None:
        self._keep(brightness=brightness)

    def __call__(self, src: Any) -> Any:
        return _blended(src, 0, self.brightness)


class ContrastJitterAug(Augmenter):
    def __init__(self, contrast: float) -> None:
        self._keep(contrast=contrast)

    def __call__(self, src: Any) -> Any:
        return _blended(src, (to_host(src) @ GREY_WEIGHTS).mean(), self.contrast)


class SaturationJitterAug(Augmenter):
    def __init__(self, saturation: float) -> None:
        self._keep(saturation=saturation)

    def __call__(self, src: Any) -> Any:
        return _blended(src, to_host(src) @ GREY_WEIGHTS[:, None], self.saturation)


class HueJitterAug(Augmenter):
    """Turns the colours in YIQ space, by up to `hue` half-turns."""

    def __init__(self, hue: float) -> None:
        self._keep(hue=hue)

    def __call__(self, src: Any) -> Any:
        angle = random.uniform(-self.hue, self.hue) * np.pi
        turn = np.array([[1, 0, 0], [0, np.cos(angle), -np.sin(angle)], [0, np.sin(angle), np.cos(angle)]])
        return from_host(to_host(src) @ (_FROM_YIQ @ turn @ _TO_YIQ).T.astype(np.float32))


class ColorJitterAug(RandomOrderAug):
    def __init__(self, brightness: float, contrast: float, saturation: float) -> None:
        kinds = {
            BrightnessJitterAug: brightness,
            ContrastJitterAug: contrast,
            SaturationJitterAug: saturation,
        }
        super().__init__([kind(reach) for kind, reach in kinds.items() if reach > 0])


class LightingAug(Augmenter):
    """Adds noise along the principal components of colour."""

    def __init__(self, alphastd: float, eigval: Any, eigvec: Any) -> None:
        self._keep(alphastd=alphastd, eigval=eigval, eigvec=eigvec)

    def __call__(self, src: Any) -> Any:
        light = to_host(self.eigvec) @ (np.random.normal(0, self.alphastd, 3) * to_host(self.eigval))
        return from_host(to_host(src) + light.astype(np.float32), src.dtype)


class ColorNormalizeAug(Augmenter):
    def __init__(self, mean: Any, std: Any) -> None:
        self._keep(mean=mean, std=std)

    def __call__(self, src: Any) -> Any:
        mean, std = (
            to_host(neutral if x is None else x).astype(np.float32)
            for x, neutral in ((self.mean, 0), (self.std, 1))
        )
        return from_host((to_host(src) - mean) / std)


class RandomGrayAug(Augmenter):
    def __init__(self, p: float) -> None:
        self._keep(p=p)

    def __call__(self, src: Any) -> Any:
        if random.random() >= self.p:
            return src
        return from_host(to_host(src) @ np.array([[0.21] * 3, [0.72] * 3, [0.07] * 3], np.float32))


class HorizontalFlipAug(Augmenter):
    def __init__(self, p: float) -> None:
        self._keep(p=p)

    def __call__(self, src: Any) -> Any:
        return from_host(to_host(src)[:, ::-1]) if random.random() < self.p else src


class CastAug(Augmenter):
    def __init__(self, typ: Any = "float32") -> None:
        super().__init__(type=typ)
        self.typ = typ

    def __call__(self, src: Any) -> Any:
        return src.astype(self.typ)


def colour_steps(
    mean: Any, std: Any, jitter: tuple[float, float, float], hue: float, noise: float, grey: float
) -> list[Augmenter]:
    """The steps that follow the geometric ones. True for `mean` or `std` means ImageNet's."""
    mean = np.array([123.68, 116.28, 103.53]) if mean is True else mean
    std = np.array([58.395, 57.12, 57.375]) if std is True else std
    steps = [
        (True, CastAug()),
        (any(jitter), ColorJitterAug(*jitter)),
        (hue, HueJitterAug(hue)),
        (noise > 0, LightingAug(noise, LIGHT_VALUES, LIGHT_VECTORS)),
        (grey > 0, RandomGrayAug(grey)),
        (mean is not None or std is not None, ColorNormalizeAug(mean, std)),
    ]
    return [step for wanted, step in steps if wanted]


def CreateAugmenter(  # noqa: N802
    data_shape: Any,
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[Augmenter]:
    """The usual steps for classification, which end in float32 of `data_shape`'s height and width."""
    steps: list[Augmenter] = [ResizeAug(resize, inter_method)] if resize > 0 else []
    size = data_shape[2], data_shape[1]
    if rand_resize:
        steps.append(RandomSizedCropAug(size, 0.08, (3 / 4, 4 / 3), inter_method))
    else:
        steps.append((RandomCropAug if rand_crop else CenterCropAug)(size, inter_method))
    if rand_mirror:
        steps.append(HorizontalFlipAug(0.5))
    return steps + colour_steps(mean, std, (brightness, contrast, saturation), hue, pca_noise, rand_gray)
