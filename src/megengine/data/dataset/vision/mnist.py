"""The MNIST handwritten digits."""

import os

import numpy as np
from numpy.typing import NDArray

from megengine.data.dataset.vision.meta_vision import _InMemory
from megengine.data.dataset.vision.utils import load_raw_data_from_url
from tensorkiln.data.idx import UNSIGNED_BYTES, read_idx
from tensorkiln.formats.atomic import StrPath


class MNIST(_InMemory):
    """Samples are a uint8 image of shape (28, 28, 1) and an int32 label."""

    url_path = "https://ossci-datasets.s3.amazonaws.com/mnist/"
    raw_file_name = [  # noqa: RUF012
        "train-images-idx3-ubyte.gz",
        "train-labels-idx1-ubyte.gz",
        "t10k-images-idx3-ubyte.gz",
        "t10k-labels-idx1-ubyte.gz",
    ]
    raw_file_md5 = [  # noqa: RUF012
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    ]

    def __init__(self, root: StrPath | None = None, train: bool = True, download: bool = True) -> None:
        super().__init__(self._default_root if root is None else root, order=("image", "image_category"))
        if missing := [path for path in self._paths(train) if not os.path.exists(path)]:
            if not download:
                raise ValueError(f"MNIST: {missing[0]} does not exist; pass download=True to fetch it")
            self.download()
        self.process(train)

    @property
    def meta(self) -> dict[str, dict[str, int]]:
        """The headers of the image file and the label file."""
        return self._meta_data

    def download(self) -> None:
        """Fetch the files that are missing."""
        for name, md5 in zip(self.raw_file_name, self.raw_file_md5, strict=True):
            load_raw_data_from_url(self.url_path + name, name, md5, self.root)

    def process(self, train: bool) -> None:
        """Read the training set or the test set into `arrays`."""
        image_file, label_file = self._paths(train)
        (image_header, images), (label_header, labels) = parse_idx3(image_file), parse_idx1(label_file)
        if len(images) != len(labels):
            raise ValueError(
                f"{image_file} has {len(images)} images, but {label_file} has {len(labels)} labels"
            )
        self._meta_data = {"images": image_header, "labels": label_header}
        self.arrays = (images, labels.astype(np.int32))

    def _paths(self, train: bool) -> list[str]:
        names = self.raw_file_name[:2] if train else self.raw_file_name[2:]
        return [os.path.join(self.root, name) for name in names]


def parse_idx3(idx3_file: StrPath) -> tuple[dict[str, int], list[NDArray[np.uint8]]]:
    """Return the header and the images, each (height, width, 1), of an IDX file."""
    images = read_idx(idx3_file, 3)
    count, height, width = images.shape
    header = {"magic": UNSIGNED_BYTES + 3, "imgs": count, "height": height, "width": width}
    return header, list(images[..., None])


def parse_idx1(idx1_file: StrPath) -> tuple[dict[str, int], NDArray[np.int64]]:
    """Return the header and the labels of an IDX file."""
    labels = read_idx(idx1_file, 1)
    return {"magic": UNSIGNED_BYTES + 1, "imgs": len(labels)}, labels.astype(np.int64)
