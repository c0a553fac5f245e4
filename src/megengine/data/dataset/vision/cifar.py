"""The CIFAR-10 and CIFAR-100 photographs, in their Python format."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from megengine.data.dataset.vision import utils
from megengine.data.dataset.vision.meta_vision import _InMemory
from tensorkiln.data.plain_pickle import load_plain_pickle
from tensorkiln.formats.atomic import StrPath


class CIFAR10(_InMemory):
    """Samples are a uint8 image of shape (32, 32, 3), in blue, green, red order, and an int32 label."""

    url_path = "http://www.cs.utoronto.ca/~kriz/"
    raw_file_name = "cifar-10-python.tar.gz"
    raw_file_md5 = "c58f30108f718f92721af3b95e74349a"
    raw_file_dir = "cifar-10-batches-py"
    train_batch = [f"data_batch_{number}" for number in range(1, 6)]  # noqa: RUF012
    test_batch = ["test_batch"]  # noqa: RUF012
    meta_info = {"name": "batches.meta"}  # noqa: RUF012
    _label_keys: tuple[bytes, ...] = (b"labels",)

    def __init__(
        self, root: StrPath | None = None, train: bool = True, download: bool = True, timeout: float = 500
    ) -> None:
        super().__init__(self._default_root if root is None else root, order=("image", "image_category"))
        self.timeout = timeout
        self.target_file = os.path.join(self.root, self.raw_file_dir)
        if not os.path.exists(self.target_file):
            if not download:
                raise ValueError(
                    f"{self.target_file} does not exist; pass download=True to fetch and unpack it"
                )
            self.download()
        self.arrays = self.bytes2array(self.train_batch if train else self.test_batch)

    @property
    def meta(self) -> Any:
        """The dataset's own description, with the names of its classes."""
        return load_plain_pickle(os.path.join(self.target_file, self.meta_info["name"]))

    def download(self) -> None:
        """Fetch the archive unless it is there, and unpack it."""
        archive = os.path.join(self.root, self.raw_file_name)
        utils._fetch_checked(self.url_path + self.raw_file_name, archive, self.raw_file_md5, self.timeout)
        self.process()

    def process(self) -> None:
        """Unpack the archive in `root`."""
        self.untar(os.path.join(self.root, self.raw_file_name), self.root)

    def untar(self, file_path: StrPath, dirs: StrPath) -> None:
        """Unpack the archive `file_path` into the folder `dirs`."""
        utils.untar(file_path, dirs)

    def bytes2array(self, filenames: Sequence[str]) -> tuple[Any, ...]:
        """Read batch files, and return a list of images followed by an array for each kind of label."""
        images: list[Any] = []
        labels: list[list[int]] = [[] for _ in self._label_keys]
        for name in filenames:
            path = os.path.join(self.target_file, name)
            pixels, *columns = self._read_batch(path)
            images.extend(np.stack([pixels[:, 2], pixels[:, 1], pixels[:, 0]], axis=-1))
            for collected, column in zip(labels, columns, strict=True):
                if len(column) != len(pixels):
                    raise ValueError(f"{path} has {len(pixels)} images, but {len(column)} labels")
                collected.extend(column)
        return images, *(np.array(column, np.int32) for column in labels)

    def _read_batch(self, path: str) -> list[Any]:
        batch = load_plain_pickle(path)
        try:
            # A batch saved again by Python 3 has text for keys.
            fields = {key.encode() if isinstance(key, str) else key: value for key, value in batch.items()}
            return [fields[b"data"].reshape(-1, 3, 32, 32), *(fields[key] for key in self._label_keys)]
        except (AttributeError, KeyError, ValueError) as error:
            raise ValueError(f"{path} is not a batch of {type(self).__name__}: {error!r}") from error


class CIFAR100(CIFAR10):
    """Samples are an image as in `CIFAR10`, its fine label and its coarse label."""

    raw_file_name = "cifar-100-python.tar.gz"
    raw_file_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    raw_file_dir = "cifar-100-python"
    train_batch = ["train"]  # noqa: RUF012
    test_batch = ["test"]  # noqa: RUF012
    meta_info = {"name": "meta"}  # noqa: RUF012
    _label_keys = (b"fine_labels", b"coarse_labels")
