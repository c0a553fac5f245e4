"""Data sets of labelled images. Files that are not under `root` yet come from `MXNET_GLUON_REPO`."""

import os
import warnings
from typing import Any

import numpy as np

from tensorkiln.data import archives
from tensorkiln.data.idx import read_idx
from tensorkiln.formats.errors import FileFormatError

from .... import image, recordio
from ...._host_arrays import from_host
from ....base import data_dir
from ...utils import _get_repo_file_url, download
from ..dataset import Dataset, RecordFileDataset

__all__ = ["CIFAR10", "CIFAR100", "MNIST", "FashionMNIST", "ImageFolderDataset", "ImageRecordDataset"]


_ROOT = os.path.join(data_dir(), "datasets")


def _transformed(transform: Any, data: Any, label: Any) -> Any:
    return (data, label) if transform is None else transform(data, label)


class _DownloadedDataset(Dataset):
    _data: Any
    _label: Any
    _name: str

    def __init__(self, root: Any, train: bool, transform: Any) -> None:
        self._root, self._train, self._transform = os.path.expanduser(root), train, transform
        data, labels = self._read()
        if len(data) != len(labels):
            raise FileFormatError(f"{self._root} has {len(data)} images, but {len(labels)} labels")
        self._data, self._label = from_host(data), labels.astype(np.int32)

    def _read(self) -> tuple[Any, Any]:
        raise NotImplementedError

    def _fetched(self, name: str) -> str:
        return download(
            _get_repo_file_url(f"gluon/dataset/{self._name}", name), os.path.join(self._root, name)
        )

    def __getitem__(self, idx: Any) -> Any:
        return _transformed(self._transform, self._data[idx], self._label[idx])

    def __len__(self) -> int:
        return len(self._label)


class MNIST(_DownloadedDataset):
    """Handwritten digits (LeCun, Cortes and Burges), as uint8 of (28, 28, 1)."""

    _name = "mnist"

    def __init__(self, root: Any = f"{_ROOT}/mnist", train: bool = True, transform: Any = None) -> None:
        super().__init__(root, train, transform)

    def _read(self) -> tuple[Any, Any]:
        part = "train" if self._train else "t10k"
        images = read_idx(self._fetched(f"{part}-images-idx3-ubyte.gz"), 3)
        return images[..., None], read_idx(self._fetched(f"{part}-labels-idx1-ubyte.gz"), 1)


class FashionMNIST(MNIST):
    """Zalando's pictures of clothes, in MNIST's format."""

    _name = "fashion-mnist"

    def __init__(
        self, root: Any = f"{_ROOT}/fashion-mnist", train: bool = True, transform: Any = None
    ) -> None:
        super().__init__(root, train, transform)


class CIFAR10(_DownloadedDataset):
    """Photographs in ten classes (Krizhevsky), as uint8 of (32, 32, 3)."""

    _name, _archive, _label_bytes, _label_column = "cifar10", "cifar-10-binary.tar.gz", 1, 0
    _files: tuple[tuple[str, ...], ...] = (
        ("test_batch.bin",),
        tuple(f"data_batch_{n}.bin" for n in range(1, 6)),
    )

    def __init__(self, root: Any = f"{_ROOT}/cifar10", train: bool = True, transform: Any = None) -> None:
        super().__init__(root, train, transform)

    def _rows(self, name: str) -> Any:
        if not os.path.exists(path := os.path.join(self._root, name)):
            archives.extract(self._fetched(self._archive), self._root)
        contents, width = np.fromfile(path, np.uint8), self._label_bytes + 3 * 32 * 32
        if not contents.size or contents.size % width:
            raise FileFormatError(f"{path} is truncated: it does not hold whole images of {width} bytes")
        return contents.reshape(-1, width)

    def _read(self) -> tuple[Any, Any]:
        rows = np.concatenate([self._rows(name) for name in self._files[bool(self._train)]])
        return rows[:, self._label_bytes :].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), rows[
            :, self._label_column
        ]


class CIFAR100(CIFAR10):
    """Photographs in 20 classes, or with `fine_label` in 100."""

    _name, _archive, _label_bytes = "cifar100", "cifar-100-binary.tar.gz", 2
    _files = ("test.bin",), ("train.bin",)

    def __init__(
        self,
        root: Any = f"{_ROOT}/cifar100",
        fine_label: bool = False,
        train: bool = True,
        transform: Any = None,
    ) -> None:
        self._label_column = int(fine_label)
        super().__init__(root, train, transform)


class ImageRecordDataset(RecordFileDataset):
    """The images and labels of an indexed record file; grey if `flag` is 0."""

    def __init__(self, filename: Any, flag: int = 1, transform: Any = None) -> None:
        super().__init__(filename)
        self._flag, self._transform = flag, transform

    def __getitem__(self, idx: Any) -> Any:
        header, encoded = recordio.unpack(super().__getitem__(idx))
        return _transformed(self._transform, image.imdecode(encoded, self._flag), header.label)


class ImageFolderDataset(Dataset):
    """JPEG and PNG files in a folder per class. `synsets` has the classes, `items` the paths and labels."""

    def __init__(self, root: Any, flag: int = 1, transform: Any = None) -> None:
        self._root, self._flag, self._transform = os.path.expanduser(root), flag, transform
        self._exts = [".jpg", ".jpeg", ".png"]
        self._list_images(self._root)

    def _list_images(self, root: str) -> None:
        self.synsets = sorted(entry.name for entry in os.scandir(root) if entry.is_dir())
        self.items = []
        for label, folder in enumerate(self.synsets):
            for name in sorted(os.listdir(os.path.join(root, folder))):
                path = os.path.join(root, folder, name)
                if os.path.splitext(name)[1].lower() in self._exts:
                    self.items.append((path, label))
                else:
                    warnings.warn(f"Ignoring {path}, which is not a JPEG or PNG file", stacklevel=3)

    def __getitem__(self, idx: Any) -> Any:
        path, label = self.items[idx]
        return _transformed(self._transform, image.imread(path, self._flag), label)

    def __len__(self) -> int:
        return len(self.items)
