"""Images sorted into one folder for each class."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from megengine.data.dataset.vision.meta_vision import VisionDataset
from megengine.data.dataset.vision.utils import is_img
from tensorkiln.data.images import opencv, read_image
from tensorkiln.formats.atomic import StrPath


class ImageFolder(VisionDataset):
    """Reads `root/<class>/**/<image>`. Samples are an image, in blue, green, red order, and its label.

    Classes are numbered in the order of their names; with `class_name`, the name is the label.
    `check_valid_func` is given each file's path and says whether to use it.
    """

    def __init__(
        self, root: StrPath, check_valid_func: Callable[[str], bool] | None = None, class_name: bool = False
    ) -> None:
        super().__init__(root, order=("image", "image_category"))
        opencv()
        self.check_valid = _is_real_image if check_valid_func is None else check_valid_func
        self.class_name = class_name
        self.class_dict = self.collect_class()
        self.samples = self.collect_samples()

    def collect_class(self) -> dict[str, np.int32]:
        """Return the number of each class, by name."""
        names = sorted(entry.name for entry in os.scandir(self.root) if entry.is_dir())
        return {name: np.int32(number) for number, name in enumerate(names)}

    def collect_samples(self) -> list[tuple[str, Any]]:
        """Return the path and label of every image, in sorted order."""
        samples = []
        for name, number in sorted(self.class_dict.items()):
            label = name if self.class_name else number
            for folder, _, files in sorted(os.walk(os.path.join(self.root, name), followlinks=True)):
                paths = (os.path.join(folder, file) for file in sorted(files))
                samples += [(path, label) for path in paths if self.check_valid(path)]
        return samples

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, label = self.samples[index]
        return read_image(path), label

    def __len__(self) -> int:
        return len(self.samples)


def _is_real_image(path: str) -> bool:
    # macOS leaves "._name.jpg" files of metadata in archives and on foreign disks.
    return is_img(path) and not os.path.basename(path).startswith("._")
