"""Augmenters and an iterator for images with objects: rows of a class, and a box from 0 to 1."""

import contextlib
import math
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.data.images import opencv
from tensorkiln.data.record_augmentation import box_areas, mirrored, seen_through, shared_areas, split_boxes

from .._host_arrays import from_host, to_host
from ..io.io import DataDesc
from ._augmenters import Augmenter, Described, ForceResizeAug, ResizeAug, colour_steps
from ._functions import copyMakeBorder, fixed_crop
from ._iterator import ImageIter

__all__ = [
    "CreateDetAugmenter", "CreateMultiRandCropAugmenter", "DetAugmenter", "DetBorrowAug",
    "DetHorizontalFlipAug", "DetRandomCropAug", "DetRandomPadAug", "DetRandomSelectAug", "ImageDetIter",
]  # fmt: skip

Pair = tuple[Any, Any]


class DetAugmenter(Described):
    """The base of augmenters that take and return an image and its objects."""

    def __call__(self, src: Any, label: Any) -> Pair:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class DetBorrowAug(DetAugmenter):
    """An `Augmenter` that moves no object."""

    def __init__(self, augmenter: Augmenter) -> None:
        if not isinstance(augmenter, Augmenter):
            raise TypeError(f"DetBorrowAug takes an Augmenter, not {type(augmenter).__name__}")
        self._keep(augmenter=augmenter)

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), self.augmenter.dumps()]

    def __call__(self, src: Any, label: Any) -> Pair:
        return self.augmenter(src), label


class DetRandomSelectAug(DetAugmenter):
    """One of `aug_list`, or with `skip_prob` none."""

    def __init__(self, aug_list: Any, skip_prob: float = 0) -> None:
        self._keep(
            aug_list=list(aug_list) if isinstance(aug_list, list | tuple) else [aug_list], skip_prob=skip_prob
        )

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), [step.dumps() for step in self.aug_list]]

    def __call__(self, src: Any, label: Any) -> Pair:
        skip = random.random() < self.skip_prob or not self.aug_list
        return (src, label) if skip else random.choice(self.aug_list)(src, label)


class DetHorizontalFlipAug(DetAugmenter):
    def __init__(self, p: float) -> None:
        self._keep(p=p)

    def __call__(self, src: Any, label: Any) -> Pair:
        return (
            (from_host(to_host(src)[:, ::-1]), mirrored(label)) if random.random() < self.p else (src, label)
        )


def _sizes(step: Any, height: int, width: int, grow: bool) -> Iterator[tuple[int, int]]:
    """Widths and heights within a step's ranges, that hold the image or else fit in it."""
    ratios, (least, most) = (x if np.ndim(x) else (x, x) for x in (step.aspect_ratio_range, step.area_range))
    for _ in range(step.max_attempts):
        ratio = random.uniform(*ratios)
        low, high = (math.sqrt(share * height * width / ratio) for share in (least, most))
        low, high = (
            (max(low, height, width / ratio), high) if grow else (low, min(high, height, width / ratio))
        )
        if low <= high and (h := random.uniform(low, high)) * min(ratio, 1) >= 1:
            yield round(h * ratio), round(h)


class DetRandomCropAug(DetAugmenter):
    """Crops so that each object touched keeps `min_object_covered` of its area, and drops those that keep
    under `min_eject_coverage`."""

    def __init__(
        self,
        min_object_covered: float = 0.1,
        aspect_ratio_range: Any = (0.75, 1.33),
        area_range: Any = (0.05, 1.0),
        min_eject_coverage: float = 0.3,
        max_attempts: int = 50,
    ) -> None:
        self._keep(
            min_object_covered=min_object_covered,
            aspect_ratio_range=aspect_ratio_range,
            area_range=area_range,
            min_eject_coverage=min_eject_coverage,
            max_attempts=max_attempts,
        )

    def __call__(self, src: Any, label: Any) -> Pair:
        height, width = src.shape[:2]
        for w, h in _sizes(self, height, width, grow=False):
            x, y = random.randint(0, width - w), random.randint(0, height - h)
            window = np.array([x / width, y / height, (x + w) / width, (y + h) / height])
            covered = shared_areas(label[:, 1:5], window) / np.maximum(box_areas(label[:, 1:5]), 1e-12)
            kept = covered > self.min_eject_coverage
            if kept.any() and (covered[covered > 0] > self.min_object_covered).all():
                return fixed_crop(src, x, y, w, h), seen_through(label[kept], window)
        return src, label


class DetRandomPadAug(DetAugmenter):
    """Puts the image anywhere on a larger canvas."""

    def __init__(
        self,
        aspect_ratio_range: Any = (0.75, 1.33),
        area_range: Any = (1.0, 3.0),
        max_attempts: int = 50,
        pad_val: Any = (128, 128, 128),
    ) -> None:
        self._keep(
            aspect_ratio_range=aspect_ratio_range,
            area_range=area_range,
            max_attempts=max_attempts,
            pad_val=pad_val,
        )

    def __call__(self, src: Any, label: Any) -> Pair:
        height, width = src.shape[:2]
        for w, h in _sizes(self, height, width, grow=True):
            x, y = random.randint(0, w - width), random.randint(0, h - height)
            padded = copyMakeBorder(
                src, y, h - y - height, x, w - x - width, values=np.resize(self.pad_val, 3)
            )
            return padded, seen_through(
                label, np.array([-x / width, -y / height, (w - x) / width, (h - y) / height])
            )
        return src, label


def CreateMultiRandCropAugmenter(  # noqa: N802
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 1.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    skip_prob: float = 0,
) -> DetRandomSelectAug:
    """A choice among crops. An argument that is a list has a value for each."""
    given = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
    count = max(len(x) if isinstance(x, list) else 1 for x in given)
    lists = [
        x if isinstance(x, list) and len(x) > 1 else (x if isinstance(x, list) else [x]) * count
        for x in given
    ]
    return DetRandomSelectAug([DetRandomCropAug(*row) for row in zip(*lists, strict=True)], skip_prob)


def CreateDetAugmenter(  # noqa: N802
    data_shape: Any,
    resize: int = 0,
    rand_crop: float = 0,
    rand_pad: float = 0,
    rand_gray: float = 0,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    pca_noise: float = 0,
    hue: float = 0,
    inter_method: int = 2,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 3.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: int = 50,
    pad_val: Any = (127, 127, 127),
) -> list[DetAugmenter]:
    """The usual steps for detection. `rand_crop`, `rand_pad` and `rand_gray` are probabilities."""
    steps: list[DetAugmenter] = [DetBorrowAug(ResizeAug(resize, inter_method))] if resize > 0 else []
    if rand_crop > 0:
        limits = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
        steps.append(CreateMultiRandCropAugmenter(*limits, 1 - rand_crop))
    if rand_mirror:
        steps.append(DetHorizontalFlipAug(0.5))
    if rand_pad > 0:
        padding = DetRandomPadAug(aspect_ratio_range, (1.0, area_range[1]), max_attempts, pad_val)
        steps.append(DetRandomSelectAug([padding], 1 - rand_pad))
    colours = colour_steps(mean, std, (brightness, contrast, saturation), hue, pca_noise, rand_gray)
    return [
        *steps,
        *map(DetBorrowAug, [ForceResizeAug((data_shape[2], data_shape[1]), inter_method), *colours]),
    ]


class ImageDetIter(ImageIter):
    """`ImageIter` for detection. Labels are (batch, objects, 5 or more), padded with -1."""

    def __init__(
        self,
        batch_size: int,
        data_shape: Any,
        path_imgrec: Any = None,
        path_imglist: Any = None,
        path_root: Any = None,
        path_imgidx: Any = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Any = None,
        imglist: Any = None,
        data_name: str = "data",
        label_name: str = "label",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        steps = CreateDetAugmenter(data_shape, **kwargs) if aug_list is None else aug_list
        super().__init__(
            batch_size,
            data_shape,
            1,
            path_imgrec,
            path_imglist,
            path_root,
            path_imgidx,
            shuffle,
            part_index,
            num_parts,
            steps,
            imglist,
            data_name,
            label_name,
            "float32",
            last_batch_handle,
        )
        self.label_shape: Any = max(
            (self._parse_label(label).shape for label, _ in self._rest()), default=(0, 5)
        )
        self.provide_label = [DataDesc(label_name, (batch_size, *self.label_shape))]
        self.hard_reset()

    def _rest(self) -> Iterator[Pair]:
        with contextlib.suppress(StopIteration):
            while True:
                yield self.next_sample()

    def _parse_label(self, label: Any) -> Any:
        objects = split_boxes(to_host(label).ravel())[1]
        return objects[box_areas(objects[:, 1:5]) > 0]

    def _prepared(self, image: Any, label: Any) -> Pair:
        image, objects = self.augmentation_transform(image, self._parse_label(label))
        padded = np.full(self.label_shape, -1, np.float32)
        padded[: len(objects)] = objects
        return image, padded

    def augmentation_transform(self, data: Any, label: Any) -> Pair:  # type: ignore[override]
        for step in self.auglist:
            data, label = step(data, label)
        return data, label

    def check_label_shape(self, label_shape: Any) -> None:
        if (
            len(label_shape) != 2
            or label_shape[0] < self.label_shape[0]
            or label_shape[1] != self.label_shape[1]
        ):
            raise ShapeError(f"labels of shape {self.label_shape} do not fit in {label_shape}")

    def reshape(self, data_shape: Any = None, label_shape: Any = None) -> None:
        """Change the size of images, or make room for more objects."""
        if data_shape is not None:
            self.check_data_shape(data_shape)
            self.data_shape = tuple(data_shape)
            self.provide_data = [DataDesc(self.provide_data[0][0], (self.batch_size, *data_shape))]
            for step in self.auglist:
                if isinstance(step, DetBorrowAug) and isinstance(step.augmenter, ForceResizeAug):
                    step.augmenter._keep(size=(data_shape[2], data_shape[1]), interp=step.augmenter.interp)
        if label_shape is not None:
            self.check_label_shape(label_shape)
            self.label_shape = tuple(label_shape)
            self.provide_label = [DataDesc(self.provide_label[0][0], (self.batch_size, *label_shape))]

    def sync_label_shape(self, it: "ImageDetIter", verbose: bool = False) -> "ImageDetIter":
        """Give both iterators the larger of their label shapes, and return `it`."""
        if not isinstance(it, ImageDetIter):
            raise ArgumentError(f"sync_label_shape takes an ImageDetIter, not {type(it).__name__}")
        for iterator in (self, it):
            iterator.reshape(label_shape=max(self.label_shape, it.label_shape))
        return it

    def draw_next(
        self,
        color: Any = None,
        thickness: int = 2,
        mean: Any = None,
        std: Any = None,
        clip: bool = True,
        waitKey: int | None = None,
        window_name: str = "draw_next",
        id2labels: Any = None,
    ) -> Iterator[Any]:
        """Yield augmented images as BGR, with their boxes drawn; with `waitKey`, also show them."""
        cv2, statistics = opencv(), colour_steps(mean, std, (0, 0, 0), 0, 0, 0)[-1]
        shift, factor = (getattr(statistics, name, None) for name in ("mean", "std"))
        for label, encoded in self._rest():
            image, objects = self.augmentation_transform(self.imdecode(encoded), self._parse_label(label))
            pixels = to_host(image) * to_host(1 if factor is None else factor) + to_host(
                0 if shift is None else shift
            )
            canvas = (pixels.clip(0, 255) if clip else pixels)[..., ::-1].astype(np.uint8, order="C")
            for kind, box in zip(
                objects[:, 0], objects[:, 1:5] * np.tile(canvas.shape[1::-1], 2), strict=True
            ):
                ink, corners = (
                    color[::-1] if color else (np.random.rand(3) * 255).tolist(),
                    box.astype(int).tolist(),
                )
                cv2.rectangle(canvas, corners[:2], corners[2:], ink, thickness)
                if id2labels and int(kind) in id2labels:
                    cv2.putText(
                        canvas, str(id2labels[int(kind)]), corners[:2], cv2.FONT_HERSHEY_SIMPLEX, 0.5, ink
                    )
            if waitKey is not None:
                cv2.imshow(window_name, canvas)
                cv2.waitKey(waitKey)
            yield canvas
