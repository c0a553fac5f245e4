"""The Pascal VOC detection and segmentation datasets."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from megengine.data.dataset.vision import labels
from megengine.data.dataset.vision.meta_vision import VisionDataset
from tensorkiln.data.images import opencv, read_image
from tensorkiln.formats.atomic import StrPath

_UNLABELLED = 255


def _palette_colour(label: int) -> list[int]:
    """VOC deals a label's bits to red, green and blue in turn, from each one's top bit down."""
    return [
        sum((label >> (3 * turn + channel) & 1) << (7 - turn) for turn in range(3)) for channel in (2, 1, 0)
    ]


class PascalVOC(VisionDataset):
    """The images listed as `image_set` in a folder such as VOC2012, with either boxes or masks.

    Categories count from 1. In a mask, 0 is background and 255 is unlabelled.
    """

    supported_order = ("image", "boxes", "boxes_category", "mask", "info")
    class_names = labels.PASCAL_VOC
    class_colors = list(map(_palette_colour, range(len(labels.PASCAL_VOC) + 1)))  # noqa: RUF012

    def __init__(self, root: StrPath, image_set: str, *, order: Sequence[str] | None = None) -> None:
        super().__init__(root, order=order, supported_order=self.supported_order)
        opencv()
        has_masks = "mask" in self.order
        if has_masks and ("boxes" in self.order or "boxes_category" in self.order):
            raise ValueError("PascalVOC gives either boxes or masks, since they cover different images")
        self.image_set = image_set
        listing = os.path.join(
            self.root, "ImageSets", "Segmentation" if has_masks else "Main", image_set + ".txt"
        )
        with open(listing, encoding="utf-8-sig") as file:
            self.file_names = [name for line in file if (name := line.strip())]
        self.images = self._paths("JPEGImages", ".jpg")
        if has_masks:
            self.masks = self._paths(
                "SegmentationClass_aug" if "aug" in image_set else "SegmentationClass", ".png"
            )
        else:
            self.annotations = self._paths("Annotations", ".xml")
        self.img_infos: dict[int, dict[str, Any]] = {}

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        name = self.file_names[index]
        fields: dict[str, Any] = {}
        if "image" in self.order:
            fields["image"] = read_image(self.images[index])
        if "boxes" in self.order or "boxes_category" in self.order:
            fields["boxes"], fields["boxes_category"] = self._read_objects(self.annotations[index])
        if "mask" in self.order:
            # The augmented set stores labels; the official one stores their colours.
            mask = read_image(self.masks[index], grey="aug" in self.image_set)
            fields["mask"] = mask if "aug" in self.image_set else self._trans_mask(mask)[..., None]
        if "info" in self.order:
            info = self.get_img_info(index, fields.get("image"))
            fields["info"] = [info["height"], info["width"], name]
        return tuple(fields[key] for key in self.order)

    def __len__(self) -> int:
        return len(self.images)

    def get_img_info(self, index: int, image: NDArray[Any] | None = None) -> dict[str, Any]:
        """Return an image's "height", "width" and "file_name". Passing `image` saves reading it."""
        if index not in self.img_infos:
            height, width = (read_image(self.images[index]) if image is None else image).shape[:2]
            self.img_infos[index] = {"height": height, "width": width, "file_name": self.file_names[index]}
        return self.img_infos[index]

    def parse_voc_xml(self, node: ElementTree.Element) -> dict[str, Any]:
        """Turn an XML element into nested dicts. Repeated tags, and "object" always, give lists."""
        if len(node) == 0:
            return {node.tag: node.text.strip()} if node.text else {}
        children = defaultdict(list)
        for child in node:
            for tag, value in self.parse_voc_xml(child).items():
                children[tag].append(value)
        fields = {tag: values[0] if len(values) == 1 else values for tag, values in children.items()}
        if node.tag == "annotation":
            fields["object"] = children["object"]
        return {node.tag: fields}

    def _paths(self, folder: str, suffix: str) -> list[str]:
        return [os.path.join(self.root, folder, name + suffix) for name in self.file_names]

    def _read_objects(self, path: str) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        try:
            objects = self.parse_voc_xml(ElementTree.parse(path).getroot())["annotation"]["object"]
            corners = [
                [float(entry["bndbox"][tag]) for tag in ("xmin", "ymin", "xmax", "ymax")] for entry in objects
            ]
            categories = [self._category(entry["name"]) for entry in objects]
        except (ElementTree.ParseError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a valid VOC annotation: {error!r}") from error
        return np.array(corners, np.float32).reshape(-1, 4), np.array(categories, np.int32)

    def _category(self, name: str) -> int:
        for spelling in (name, name.lower()):
            if spelling in self.class_names:
                return self.class_names.index(spelling) + 1
        raise ValueError(f"{name} is not in class_names")

    def _trans_mask(self, mask: NDArray[np.uint8]) -> NDArray[np.uint8]:
        place_values = np.array([1 << 16, 1 << 8, 1], np.int32)
        codes = mask @ place_values
        result = np.full(codes.shape, _UNLABELLED, np.uint8)
        for label, code in enumerate(np.array(self.class_colors, np.int32) @ place_values):
            result[codes == code] = label
        return result
