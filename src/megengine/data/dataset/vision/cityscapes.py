"""The Cityscapes street scenes, for semantic segmentation."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from megengine.data.dataset.vision import labels
from megengine.data.dataset.vision.folder import _is_real_image
from megengine.data.dataset.vision.meta_vision import VisionDataset
from tensorkiln.data.images import opencv, read_image
from tensorkiln.formats.atomic import StrPath

# The files' label id for each class that is evaluated.
_LABEL_IDS = [7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33]


class Cityscapes(VisionDataset):
    """The split `image_set`, with masks from the folder `mode`: "gtFine" or "gtCoarse".

    A mask holds indices into `class_names`, and 255 elsewhere. "info" is height, width and path.
    """

    supported_order = ("image", "mask", "info")
    class_names = labels.CITYSCAPES

    def __init__(
        self, root: StrPath, image_set: str, mode: str, *, order: Sequence[str] | None = None
    ) -> None:
        super().__init__(root, order=order, supported_order=self.supported_order)
        opencv()
        self.mode = mode
        self.images_dir = os.path.join(self.root, "leftImg8bit", image_set)
        self.masks_dir = os.path.join(self.root, mode, image_set)
        self.images: list[str] = []
        self.masks: list[str] = []
        for city in sorted(entry.name for entry in os.scandir(self.images_dir) if entry.is_dir()):
            for name in sorted(filter(_is_real_image, os.listdir(os.path.join(self.images_dir, city)))):
                scene = name.partition("_leftImg8bit")[0]
                self.images.append(os.path.join(self.images_dir, city, name))
                self.masks.append(os.path.join(self.masks_dir, city, f"{scene}_{mode}_labelIds.png"))

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        path = self.images[index]
        fields: dict[str, Any] = {}
        if "image" in self.order or "info" in self.order:
            image = read_image(path)
            fields = {"image": image, "info": [*image.shape[:2], path]}
        if "mask" in self.order:
            fields["mask"] = self._trans_mask(read_image(self.masks[index], grey=True))
        return tuple(fields[key] for key in self.order)

    def __len__(self) -> int:
        return len(self.images)

    def _trans_mask(self, mask: NDArray[np.uint8]) -> NDArray[np.uint8]:
        classes = np.full(256, 255, np.uint8)
        classes[_LABEL_IDS] = range(len(_LABEL_IDS))
        return classes[mask]
