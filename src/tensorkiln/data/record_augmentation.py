"""The augmentations that iterators over image records apply, on uint8 pixels of (height, width, RGB)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ..core.errors import ArgumentError, ShapeError
from ..core.values import Array
from ..formats.errors import FileFormatError
from .images import opencv

GREY_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
# The principal components of ImageNet's colours (Krizhevsky et al., 2012).
LIGHT_VALUES = np.array([55.46, 4.794, 1.148])
LIGHT_VECTORS = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
_LINEAR, _CUBIC, _AREA, _BY_SIZE, _RANDOM = 1, 2, 3, 9, 10


def interpolation(method: int, sizes: tuple[int, ...], draw: int) -> int:
    """OpenCV's method for `sizes`: the old height and width, then the new. 9 chooses, and 10 takes `draw`."""
    if method == _BY_SIZE and sizes:
        grows, shrinks = (
            sizes[2] > sizes[0] and sizes[3] > sizes[1],
            sizes[2] < sizes[0] and sizes[3] < sizes[1],
        )
        return _CUBIC if grows else _AREA if shrinks else _LINEAR
    if method not in (*range(5), _BY_SIZE, _RANDOM):
        raise ArgumentError(f"Unknown interp method {method}: use 0 to 4, 9 or 10")
    return {_BY_SIZE: _CUBIC, _RANDOM: draw}.get(method, method)


def short_side_size(height: int, width: int, size: int) -> tuple[int, int]:
    """The width and height that keep the proportions, with `size` as the smaller."""
    return (size, size * height // width) if height > width else (size * width // height, size)


def _bytes(pixels: Array) -> Array:
    return np.clip(np.rint(pixels), 0, 255).astype(np.uint8)


def _shifted_hls(pixels: Array, hue: float, light: float, saturation: float, *, wrap: bool) -> Array:
    cv2 = opencv()
    hls = cv2.cvtColor(pixels[..., :3], cv2.COLOR_RGB2HLS) + np.array([hue, light, saturation], np.float32)
    hls[..., 0] = hls[..., 0] % 180 if wrap else hls[..., 0].clip(0, 180)
    return np.concatenate([cv2.cvtColor(_bytes(hls), cv2.COLOR_HLS2RGB), pixels[..., 3:]], 2)


@dataclass(frozen=True, kw_only=True)
class _Resizing:
    data_shape: tuple[int, ...]
    resize: int = -1
    inter_method: int = 1

    def _resized(self, pixels: Array, width: int, height: int, random: Generator) -> Array:
        method = interpolation(self.inter_method, (*pixels.shape[:2], height, width), int(random.integers(5)))
        return np.atleast_3d(opencv().resize(pixels, (max(width, 1), max(height, 1)), interpolation=method))

    def _scaled(self, pixels: Array, random: Generator) -> Array:
        if self.resize <= 0:
            return pixels
        return self._resized(pixels, *short_side_size(len(pixels), pixels.shape[1], self.resize), random)


@dataclass(frozen=True, kw_only=True)
class ImageAugmentation(_Resizing):
    """Resize, warp, pad, crop, recolour and mirror, in that order."""

    rand_crop: bool = False
    random_resized_crop: bool = False
    rotate: int = -1
    rotate_list: tuple[int, ...] = ()
    max_rotate_angle: int = 0
    max_shear_ratio: float = 0
    min_aspect_ratio: float | None = None
    max_aspect_ratio: float = 0
    min_crop_size: int = -1
    max_crop_size: int = -1
    min_random_scale: float = 1
    max_random_scale: float = 1
    min_random_area: float = 1
    max_random_area: float = 1
    min_img_size: float = 0
    max_img_size: float = 1e10
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    pca_noise: float = 0
    random_h: int = 0
    random_s: int = 0
    random_l: int = 0
    fill_value: int = 255
    pad: int = 0
    mirror: bool = False
    rand_mirror: bool = False

    def augment(self, pixels: Array, random: Generator) -> Array:
        pixels = self._warped(self._scaled(pixels, random), random)
        if self.pad > 0:
            pixels = np.pad(
                pixels, [(self.pad,) * 2, (self.pad,) * 2, (0, 0)], constant_values=self.fill_value
            )
        pixels = self._recoloured(self._cropped(pixels, random), random)
        return pixels[:, ::-1] if self.mirror or (self.rand_mirror and random.random() < 0.5) else pixels

    def _ratios(self) -> tuple[float, float]:
        if self.min_aspect_ratio is None:
            return 1 - self.max_aspect_ratio, 1 + self.max_aspect_ratio
        return self.min_aspect_ratio, self.max_aspect_ratio

    def _warped(self, pixels: Array, random: Generator) -> Array:
        scales = self.min_random_scale, self.max_random_scale
        ratios = (1, 1) if self.random_resized_crop else self._ratios()
        turns = self.max_rotate_angle > 0 or self.rotate > 0 or self.rotate_list or self.max_shear_ratio > 0
        if not turns and (*scales, *ratios, self.min_img_size, self.max_img_size) == (1, 1, 1, 1, 0, 1e10):
            return pixels
        degrees = (
            self.rotate
            if self.rotate > 0
            else random.integers(-self.max_rotate_angle, self.max_rotate_angle + 1)
        )
        angle = math.radians(random.choice(self.rotate_list) if self.rotate_list else degrees)
        scale, ratio = random.uniform(*scales), random.uniform(*ratios)
        stretch = np.array([ratio, 1]) * 2 * scale / (1 + ratio)
        shear = random.uniform(-self.max_shear_ratio, self.max_shear_ratio)
        turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        linear, old = turn @ np.array([[1, 0], [shear, 1]]) * stretch, np.array(pixels.shape[1::-1])
        new = np.clip(scale * old, max(self.min_img_size, 1), self.max_img_size)
        size = int(new[0]), int(new[1])
        method = interpolation(self.inter_method, (*pixels.shape[:2], *size[::-1]), int(random.integers(5)))
        matrix = np.column_stack([linear, (new - linear @ old) / 2]).astype(np.float32)
        return np.atleast_3d(
            opencv().warpAffine(pixels, matrix, size, flags=method, borderValue=(self.fill_value,) * 4)
        )

    def _window(self, pixels: Array, width: int, height: int, random: Generator, anywhere: bool) -> Array:
        room = np.subtract(pixels.shape[:2], (height, width))
        top, left = random.integers(room + 1) if anywhere else room // 2
        return pixels[top : top + height, left : left + width]

    def _cropped(self, pixels: Array, random: Generator) -> Array:
        (rows, columns), (_, height, width) = pixels.shape[:2], self.data_shape
        areas = self.min_random_area, self.max_random_area
        if self.random_resized_crop:
            for _ in range(10 if (*areas, *self._ratios()) != (1, 1, 1, 1) else 0):
                area, ratio = rows * columns * random.uniform(*areas), random.uniform(*self._ratios())
                w, h = random.permutation([round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))])
                if 0 < w <= columns and 0 < h <= rows:
                    return self._resized(self._window(pixels, w, h, random, True), width, height, random)
        elif (self.min_crop_size, self.max_crop_size) != (-1, -1):
            if not 0 < self.min_crop_size <= self.max_crop_size <= min(rows, columns):
                raise ShapeError(
                    f"crops of {self.min_crop_size} to {self.max_crop_size} pixels "
                    f"do not fit an image of {rows} by {columns}"
                )
            side = int(random.integers(self.min_crop_size, self.max_crop_size + 1))
            return self._resized(
                self._window(pixels, side, side, random, self.rand_crop), width, height, random
            )
        if rows < height:
            pixels = self._resized(pixels, int(height / rows * columns), height, random)
        if pixels.shape[1] < width:
            pixels = self._resized(pixels, width, int(width / pixels.shape[1] * len(pixels)), random)
        return self._window(pixels, width, height, random, self.rand_crop)

    def _recoloured(self, pixels: Array, random: Generator) -> Array:
        coloured, reaches = pixels.shape[2] >= 3, (self.brightness, self.contrast, self.saturation)
        for kind in random.permutation(3) if any(reaches) else ():
            factor = np.float32(1 + random.uniform(-reaches[kind], reaches[kind]))
            grey = pixels[..., :3] @ GREY_WEIGHTS[:, None] if coloured else pixels
            pixels = _bytes(pixels * factor + (1 - factor) * (0, grey.mean(), grey)[kind])
        if coloured and (self.random_h or self.random_l or self.random_s):
            # A weighted sum of two draws, which favours small shifts.
            shifts = (random.uniform(-1, 1, (3, 2)) @ [0.2, 0.8]) * (
                self.random_h,
                self.random_l,
                self.random_s,
            )
            pixels = _shifted_hls(pixels, *shifts, wrap=False)
        if coloured and self.pca_noise > 0:
            light = LIGHT_VECTORS @ (LIGHT_VALUES * random.normal(0, self.pca_noise, 3))
            pixels = _bytes(pixels + np.pad(light, (0, pixels.shape[2] - 3)).astype(np.float32))
        return pixels


def split_boxes(label: Array) -> tuple[Array, Array]:
    """A detection label's header, and its rows: a class, left, top, right and bottom, and perhaps more."""
    header, width = (int(x) if np.isfinite(x) else 0 for x in label[:2]) if len(label) >= 7 else (0, 0)
    if not 2 <= header < len(label) or width < 5 or (len(label) - header) % width:
        raise FileFormatError(
            f"a detection label of {len(label)} numbers that starts {label[:2]} is invalid: it must give the "
            "header's length (2 or more) and each object's (5 or more), and then whole objects"
        )
    return label[:header], label[header:].reshape(-1, width).copy()


def box_areas(boxes: Array) -> Array:
    areas: Array = np.maximum(boxes[..., 2:4] - boxes[..., :2], 0).prod(-1)
    return areas


def shared_areas(boxes: Array, window: Array) -> Array:
    return box_areas(np.hstack([np.maximum(boxes[:, :2], window[:2]), np.minimum(boxes[:, 2:4], window[2:])]))


def seen_through(objects: Array, window: Array) -> Array:
    """The objects with their boxes as fractions of `window`, and cut to it."""
    moved = objects.copy()
    moved[:, 1:5] = np.clip(
        (objects[:, 1:5] - np.tile(window[:2], 2)) / np.tile(window[2:] - window[:2], 2), 0, 1
    )
    return moved


def mirrored(objects: Array) -> Array:
    flipped = objects.copy()
    flipped[:, [1, 3]] = 1 - objects[:, [3, 1]]
    return flipped


@dataclass(frozen=True, kw_only=True)
class BoxAugmentation(_Resizing):
    """Resize, recolour, mirror, pad, crop and fit, for an image with boxes. Tuples are per sampler."""

    rand_crop_prob: float = 0
    num_crop_sampler: int = 1
    min_crop_scales: tuple[float, ...] = (0,)
    max_crop_scales: tuple[float, ...] = (1,)
    min_crop_aspect_ratios: tuple[float, ...] = (1,)
    max_crop_aspect_ratios: tuple[float, ...] = (1,)
    min_crop_overlaps: tuple[float, ...] = (0,)
    max_crop_overlaps: tuple[float, ...] = (1,)
    min_crop_sample_coverages: tuple[float, ...] = (0,)
    max_crop_sample_coverages: tuple[float, ...] = (1,)
    min_crop_object_coverages: tuple[float, ...] = (0,)
    max_crop_object_coverages: tuple[float, ...] = (1,)
    max_crop_trials: tuple[int, ...] = (25,)
    crop_emit_mode: str = "center"
    emit_overlap_thresh: float = 0.3
    rand_pad_prob: float = 0
    max_pad_scale: float = 1
    max_random_hue: int = 0
    random_hue_prob: float = 0
    max_random_saturation: int = 0
    random_saturation_prob: float = 0
    max_random_illumination: int = 0
    random_illumination_prob: float = 0
    max_random_contrast: float = 0
    random_contrast_prob: float = 0
    rand_mirror_prob: float = 0
    fill_value: int = 127
    resize_mode: str = "force"

    def __post_init__(self) -> None:
        if self.crop_emit_mode not in ("center", "overlap") or self.resize_mode not in (
            "force",
            "shrink",
            "fit",
        ):
            raise ArgumentError(
                "crop_emit_mode is 'center' or 'overlap', and resize_mode 'force', 'shrink' or 'fit'"
            )
        for name, values in vars(self).items():
            if (
                "_crop_" in name
                and isinstance(values, tuple)
                and len(values) not in (1, self.num_crop_sampler)
            ):
                raise ArgumentError(f"{name} has {len(values)} values for {self.num_crop_sampler} samplers")

    def augment(self, pixels: Array, label: Array, random: Generator) -> tuple[Array, Array]:
        header, objects = split_boxes(label)
        pixels = self._recoloured(self._scaled(pixels, random), random)
        if random.random() < self.rand_mirror_prob:
            pixels, objects = pixels[:, ::-1], mirrored(objects)
        if self.max_pad_scale > 1 and random.random() < self.rand_pad_prob:
            size = np.array(pixels.shape[1::-1])
            extra = (size * (random.uniform(1, self.max_pad_scale) - 1)).astype(int)
            before = random.integers(extra + 1)
            objects = seen_through(objects, np.hstack([-before / size, 1 + (extra - before) / size]))
            sides = np.column_stack([before, extra - before])[::-1].tolist()
            pixels = np.pad(pixels, [*sides, (0, 0)], constant_values=self.fill_value)
        if random.random() < self.rand_crop_prob:
            pixels, objects = self._cropped(pixels, objects, random)
        (rows, columns), (_, height, width) = pixels.shape[:2], self.data_shape
        if self.resize_mode != "force":
            scale = min(height / rows, width / columns, 1 if self.resize_mode == "shrink" else math.inf)
            height, width = int(rows * scale + 1e-6), int(columns * scale + 1e-6)
        return self._resized(pixels, width, height, random), np.concatenate([header, objects.ravel()])

    def _recoloured(self, pixels: Array, random: Generator) -> Array:
        chances = (
            self.random_hue_prob,
            self.random_illumination_prob,
            self.random_saturation_prob,
            self.random_contrast_prob,
        )
        reaches = (
            self.max_random_hue,
            self.max_random_illumination,
            self.max_random_saturation,
            self.max_random_contrast,
        )
        *shifts, contrast = random.uniform(-1, 1, 4) * reaches * (random.random(4) < chances)
        if any(shifts) and pixels.shape[2] >= 3:
            pixels = _shifted_hls(pixels, *shifts, wrap=True)
        return _bytes(pixels * np.float32(1 + contrast)) if contrast else pixels

    def _cropped(self, pixels: Array, objects: Array, random: Generator) -> tuple[Array, Array]:
        size = np.array(pixels.shape[1::-1])
        for sampler in random.permutation(self.num_crop_sampler):
            own = {
                k: x[sampler % len(x)]
                for k, x in vars(self).items()
                if "_crop_" in k and isinstance(x, tuple)
            }
            for _ in range(own["max_crop_trials"]):
                scale = random.uniform(own["min_crop_scales"], own["max_crop_scales"])
                ratio = (
                    random.uniform(own["min_crop_aspect_ratios"], own["max_crop_aspect_ratios"])
                    * size[1]
                    / size[0]
                )
                extent = np.clip(size * scale * np.array([ratio**0.5, ratio**-0.5]), 1, size).astype(int)
                left, top = corner = random.integers(size - extent + 1)
                window = np.hstack([corner / size, (corner + extent) / size])
                if (kept := self._kept(objects[:, 1:5], window, own)).any():
                    return pixels[top : top + extent[1], left : left + extent[0]], seen_through(
                        objects[kept], window
                    )
        return pixels, objects

    def _kept(self, boxes: Array, window: Array, limits: dict[str, float]) -> Array:
        """Which objects stay in a crop: none, unless one of them meets all the sampler's limits."""
        shared, areas, area = (
            shared_areas(boxes, window),
            np.maximum(box_areas(boxes), 1e-12),
            box_areas(window),
        )
        measures = {
            "overlaps": shared / (areas + area - shared),
            "sample_coverages": shared / area,
            "object_coverages": shared / areas,
        }
        fits = np.all(
            [
                (limits[f"min_crop_{k}"] <= x) & (x <= limits[f"max_crop_{k}"] + 1e-6)
                for k, x in measures.items()
            ],
            0,
        )
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        inside = ((window[:2] <= centres) & (centres < window[2:])).all(1)
        kept: Array = (
            inside if self.crop_emit_mode == "center" else shared / areas > self.emit_overlap_thresh
        ) & fits.any()
        return kept
