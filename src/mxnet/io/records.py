"""Iterators over RecordIO files of images, which decode and augment them in threads."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.core.values import Array
from tensorkiln.data.images import decode_image, opencv
from tensorkiln.formats import locations
from tensorkiln.formats.errors import FileFormatError
from tensorkiln.formats.mxnet import records
from tensorkiln.formats.mxnet.tables import read_image_list

from .. import ndarray as nd
from ._options import DetectionOptions, ImageOptions, parse
from .files import MXDataIter, Samples, share

__all__ = [
    "ImageDetRecordIter", "ImageRecordInt8Iter", "ImageRecordIter", "ImageRecordIter_v1",
    "ImageRecordUInt8Iter", "ImageRecordUInt8Iter_v1",
]  # fmt: skip

_MODES = {1: 0, 3: 1, 4: -1}  # OpenCV's decoding mode, by the number of channels.


class _Images:
    """The labelled images of one or more files, by position."""

    def __init__(self, options: ImageOptions | DetectionOptions, default_sequence: str) -> None:
        if len(options.data_shape) != 3 or options.data_shape[0] not in _MODES:
            raise ShapeError(f"data_shape is (1, 3 or 4 channels, height, width), not {options.data_shape}")
        if options.aug_seq not in (None, default_sequence):
            raise ArgumentError(f"aug_seq must be {default_sequence!r}, not {options.aug_seq!r}")
        self._options = options
        files = [records.RecordFile(path) for path in locations.files_named(options.path_imgrec)]
        if options.path_imgidx:
            if len(files) != 1:
                raise ArgumentError(f"path_imgidx indexes one file, but path_imgrec names {len(files)}")
            entries = records.read_index(options.path_imgidx, files[0], int)
            self._places = [(files[0], offset) for offset in sorted(offset for _, offset in entries)]
        else:
            self._places = [(file, offset) for file in files for offset in file.offsets()]
        self.count = len(self._places)
        self.rows = share(self.count, options.num_parts, options.part_index)
        listed = read_image_list(options.path_imglist) if options.path_imglist else None
        self._listed = listed and {image.key: image.labels for image in listed}

    def record(self, row: int) -> tuple[int, Array, bytes]:
        file, offset = self._places[row]
        if self._options.path_imgidx and not file.starts_record(offset):
            raise records.index_mismatch(self._options.path_imgidx, file, f"number {row}", offset)
        _, label, key, _, payload = records.unpack(file.read(offset)[0])
        if self._listed is not None:
            if key not in self._listed:
                raise FileFormatError(f"{self._options.path_imglist} has no line for record {key}")
            label = self._listed[key]  # type: ignore[assignment]
        return key, np.atleast_1d(np.asarray(label, np.float32)), payload

    def sample(self, row: int) -> tuple[int, Array, Array]:
        """The id, the labels, and the pixels as (height, width, RGB)."""
        key, label, payload = self.record(row)
        channels, source = self._options.data_shape[0], f"record {key} of {self._options.path_imgrec}"
        pixels = np.atleast_3d(decode_image(payload, _MODES[channels], source))
        if pixels.shape[2] != channels:
            raise ShapeError(f"{source} has {pixels.shape[2]} channels, but data_shape has {channels}")
        cv2 = opencv()
        if channels > 1:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if channels == 3 else cv2.COLOR_BGRA2RGBA)
        return key, label, pixels


def _statistics(
    options: ImageOptions | DetectionOptions, load: Callable[[Array], Array], count: int
) -> tuple[Array, Array]:
    """What to subtract from an image, and what then to multiply it by. A missing mean image is made."""
    o, channels = options, options.data_shape[0]
    mean = np.array([o.mean_r, o.mean_g, o.mean_b, o.mean_a], np.float32)[:channels, None, None]
    std = np.array([o.std_r, o.std_g, o.std_b, o.std_a], np.float32)[:channels, None, None]
    if o.mean_img and not locations.exists(o.mean_img):
        chunks = np.array_split(np.arange(count), count // 64 + 1)
        total = sum(load(rows).sum(0, np.float64) for rows in chunks)
        nd.save(o.mean_img, {"mean_img": nd.array(total / count)})
    if o.mean_img:
        stored = nd.load(o.mean_img)
        mean = next(iter(stored.values() if isinstance(stored, dict) else stored)).asnumpy()
        if mean.shape != o.data_shape:
            raise ShapeError(f"{o.mean_img} has shape {mean.shape}, but data_shape is {o.data_shape}")
    return mean, np.float32(o.scale) / np.where(std == 0, np.float32(1), std)


def _iterator(options: ImageOptions | DetectionOptions, images: _Images, load: Any) -> MXDataIter:
    threads = max(min(options.preprocess_threads, os.cpu_count() or 1), 1)
    samples = Samples(images.rows, load, options, options.shuffle, options.seed, threads)
    return MXDataIter(samples, options.data_name, options.label_name)


def _classified(caller: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> MXDataIter:
    o = parse(caller, ImageOptions, args, kwargs)
    images, dtype = _Images(o, "aug_default"), np.dtype(o.dtype or "float32")

    def augmented(rows: Array, random: np.random.Generator) -> tuple[Array, Array, Array]:
        data = np.empty((len(rows), *o.data_shape), np.uint8)
        labels, keys = np.empty((len(rows), o.label_width), np.float32), np.empty(len(rows), np.uint64)
        for at, row in enumerate(rows):
            key, label, pixels = images.sample(row)
            if len(label) != o.label_width:
                raise ShapeError(f"record {key} has {len(label)} labels, but label_width is {o.label_width}")
            data[at], labels[at], keys[at] = o.augment(pixels, random).transpose(2, 0, 1), label, key
        return data, labels[:, 0] if o.label_width == 1 else labels, keys

    mean, factor = _statistics(o, lambda rows: augmented(rows, np.random.default_rng(0))[0], images.count)

    def load(rows: Array, seed: int) -> tuple[Array, Array, Array]:
        random = np.random.default_rng([seed, (o.seed_aug or 0) % 2**32])
        data, labels, keys = augmented(rows, random)
        if dtype == np.int8:
            return np.clip(data - np.round(mean), -128, 127).astype(dtype), labels, keys
        if dtype != np.uint8:
            data = data - mean
            if o.max_random_contrast or o.max_random_illumination:
                contrast, light = random.uniform(-1, 1, (2, len(rows), 1, 1, 1))
                data *= 1 + contrast * o.max_random_contrast
                data += light * o.max_random_illumination
            data *= factor
        return data.astype(dtype, copy=False), labels, keys

    return _iterator(o, images, load)


def ImageRecordIter(*args: Any, **kwargs: Any) -> MXDataIter:  # noqa: N802
    """Batches of RGB images of `data_shape` from `path_imgrec`, augmented and normalised."""
    return _classified("ImageRecordIter", args, kwargs)


def ImageRecordUInt8Iter(*args: Any, **kwargs: Any) -> MXDataIter:  # noqa: N802
    """`ImageRecordIter` with `dtype="uint8"`, which does not normalise."""
    return _classified("ImageRecordUInt8Iter", args, kwargs | {"dtype": "uint8"})


def ImageRecordInt8Iter(*args: Any, **kwargs: Any) -> MXDataIter:  # noqa: N802
    """`ImageRecordIter` with `dtype="int8"`, which subtracts the rounded mean and does not scale."""
    return _classified("ImageRecordInt8Iter", args, kwargs | {"dtype": "int8"})


ImageRecordIter_v1, ImageRecordUInt8Iter_v1 = ImageRecordIter, ImageRecordUInt8Iter


def ImageDetRecordIter(*args: Any, **kwargs: Any) -> MXDataIter:  # noqa: N802
    """Batches of images with boxes. A label is channels, height, width, its own length, and the record's."""
    o = parse("ImageDetRecordIter", DetectionOptions, args, kwargs)
    images = _Images(o, "det_aug_default")
    widths = {len(images.record(row)[1]) for row in range(images.count)}
    if o.label_width > 0 and widths != {o.label_width}:
        raise ShapeError(f"label_width is {o.label_width}, but the records have {sorted(widths)} labels")
    if 0 < o.label_pad_width < max(widths, default=0):
        raise ShapeError(f"label_pad_width is {o.label_pad_width}, but a record has {max(widths)} labels")

    def augmented(rows: Array, random: np.random.Generator) -> tuple[Array, Array, Array]:
        data, keys = np.zeros((len(rows), *o.data_shape), np.float32), np.empty(len(rows), np.uint64)
        labels = np.full((len(rows), 4 + max(o.label_pad_width, *widths)), o.label_pad_value, np.float32)
        for at, row in enumerate(rows):
            keys[at], label, pixels = images.sample(row)
            pixels, label = o.augment(pixels, label, random)
            height, width, channels = pixels.shape
            data[at, :, :height, :width] = pixels.transpose(2, 0, 1)
            labels[at, : 4 + len(label)] = channels, height, width, len(label), *label
        return data, labels, keys

    mean, factor = _statistics(o, lambda rows: augmented(rows, np.random.default_rng(0))[0], images.count)

    def load(rows: Array, seed: int) -> tuple[Array, Array, Array]:
        data, labels, keys = augmented(rows, np.random.default_rng([seed, (o.seed_aug or 0) % 2**32]))
        return ((data - mean) * factor).astype(o.dtype or "float32", copy=False), labels, keys

    return _iterator(o, images, load)
