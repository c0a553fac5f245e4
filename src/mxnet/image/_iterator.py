"""Batches of images from records or files, with augmenters written in Python."""

import os
import random
from typing import Any

import numpy as np

from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.formats.errors import FileFormatError
from tensorkiln.formats.locations import reading
from tensorkiln.formats.mxnet.tables import read_image_list

from .. import recordio
from .._host_arrays import from_host, to_host
from ..io.io import DataBatch, DataDesc, DataIter
from ._augmenters import CreateAugmenter
from ._functions import imdecode


class ImageIter(DataIter):
    """Reads `path_imgrec`, or the files that `path_imglist` or `imglist` name under `path_root`.

    Without `aug_list`, the other keywords go to `CreateAugmenter`.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Any,
        label_width: int = 1,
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
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        super().__init__(batch_size)
        if not (path_imgrec or path_imglist or isinstance(imglist, list)):
            raise ArgumentError("give path_imgrec, path_imglist or imglist")
        if last_batch_handle not in ("pad", "discard", "roll_over") or not 0 <= part_index < num_parts:
            raise ArgumentError(
                f"bad last_batch_handle {last_batch_handle!r}, or part {part_index} of {num_parts}"
            )
        self.check_data_shape(data_shape)
        self.imgrec: Any = None
        self.imglist: Any = None
        self.seq: Any = None
        if path_imgrec and path_imgidx:
            self.imgrec = recordio.MXIndexedRecordIO(path_imgidx, path_imgrec, "r")
            self.seq = list(self.imgrec.keys)
        elif path_imgrec:
            self.imgrec = recordio.MXRecordIO(path_imgrec, "r")
            if shuffle or num_parts > 1:
                raise ArgumentError("shuffling or sharing out a record file needs its path_imgidx")
        if path_imglist:
            self.imglist = {
                x.key: (from_host(x.labels, dtype), x.path) for x in read_image_list(path_imglist)
            }
        elif imglist is not None:
            self.imglist = {
                str(at): (from_host(np.ravel(x[:-1]), dtype), x[-1]) for at, x in enumerate(imglist, 1)
            }
        if not path_imgrec:
            self.seq = list(self.imglist)
        if num_parts > 1:
            length = len(self.seq) // num_parts
            self.seq = self.seq[part_index * length : (part_index + 1) * length]
        self.num_image = None if self.seq is None else len(self.seq)
        self.path_root, self.data_shape, self.label_width = path_root, tuple(data_shape), label_width
        self.shuffle, self.last_batch_handle, self._dtype = shuffle, last_batch_handle, dtype
        self.provide_data = [DataDesc(data_name, (batch_size, *data_shape))]
        self.provide_label = [DataDesc(label_name, (batch_size, label_width)[: 1 + (label_width > 1)])]
        self.auglist: Any = CreateAugmenter(data_shape, **kwargs) if aug_list is None else aug_list
        self.hard_reset()

    def hard_reset(self) -> None:
        """Start from the first image, with nothing carried over."""
        self._carried: list[Any] = []
        self.reset()

    def reset(self) -> None:
        self._rewind()
        self._wrapped = False

    def _rewind(self) -> None:
        if self.shuffle:
            random.shuffle(self.seq)
        if self.seq is None:
            self.imgrec.reset()
        self.cur = 0

    def next_sample(self) -> tuple[Any, bytes]:
        """The next label, and the encoded image."""
        if self.seq is None:
            if (record := self.imgrec.read()) is None:
                raise StopIteration
        elif self.cur >= len(self.seq):
            raise StopIteration
        else:
            key, self.cur = self.seq[self.cur], self.cur + 1
            if self.imgrec is None:
                return self.imglist[key][0], self.read_image(self.imglist[key][1])
            record = self.imgrec.read_idx(key)
        header, encoded = recordio.unpack(record)
        return header.label if self.imglist is None else self.imglist[header.id if self.seq is None else key][
            0
        ], encoded

    def _prepared(self, image: Any, label: Any) -> tuple[Any, Any]:
        if (label := to_host(label)).size != self.label_width:
            raise ShapeError(f"an image has {label.size} labels, but label_width is {self.label_width}")
        return self.augmentation_transform(image), label.reshape(self.provide_label[0][1][1:])

    def _fill(self, samples: list[Any]) -> None:
        while len(samples) < self.batch_size:
            try:
                label, encoded = self.next_sample()
            except StopIteration:
                return
            self.check_valid_image([image := self.imdecode(encoded)])
            image, label = self._prepared(image, label)
            pixels = to_host(self.postprocess_data(image))
            if pixels.shape != self.data_shape:
                raise ShapeError(
                    f"the augmenters gave shape {pixels.shape}, but data_shape is {self.data_shape}"
                )
            samples.append((pixels, label))

    def next(self) -> DataBatch:
        if self._wrapped:
            raise StopIteration
        samples = list(self._carried)
        self._fill(samples)
        pad = self.batch_size - len(samples)
        if not samples or (pad and self.last_batch_handle != "pad"):
            self._carried = samples if self.last_batch_handle == "roll_over" else []
            raise StopIteration
        self._wrapped = pad > 0
        pad, self._carried = self.batch_size - len(self._carried) if self._carried else pad, []
        while len(samples) < self.batch_size:
            self._rewind()
            self._fill(samples)
        data, labels = zip(*samples, strict=True)
        return DataBatch([from_host(data, np.float32)], [from_host(labels, self._dtype)], pad)

    def check_data_shape(self, data_shape: Any) -> None:
        if len(data_shape) != 3 or data_shape[0] != 3:
            raise ShapeError(f"data_shape must be (3, height, width), not {data_shape}")

    def check_valid_image(self, data: Any) -> None:
        if not len(data[0].shape):
            raise ShapeError("Data shape is wrong")

    def imdecode(self, s: bytes) -> Any:
        try:
            return imdecode(s)
        except FileFormatError:
            key = self.seq[self.cur - 1] if self.seq else "in the records"
            name = self.imglist[key][1] if self.imgrec is None else key
            raise FileFormatError(f"Broken image {name}: it is damaged, or is not an image") from None

    def read_image(self, fname: str) -> bytes:
        with reading(os.path.join(self.path_root or "", fname)) as file:
            return file.read()

    def augmentation_transform(self, data: Any) -> Any:
        for step in self.auglist:
            data = step(data)
        return data

    def postprocess_data(self, datum: Any) -> Any:
        """Put the channels first."""
        return datum.transpose((2, 0, 1))
