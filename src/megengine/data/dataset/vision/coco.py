"""Object detection datasets in COCO's JSON format."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from megengine.data.dataset.vision import labels
from megengine.data.dataset.vision.meta_vision import VisionDataset
from tensorkiln.data.images import opencv, read_image
from tensorkiln.formats.atomic import StrPath

Record = dict[str, Any]

_MIN_VISIBLE_KEYPOINTS = 10
_UNUSED_CATEGORY_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)


def has_valid_annotation(anno: Sequence[Record], order: Sequence[str]) -> bool:
    """Say whether an image's annotations are enough to train on the fields in `order`."""
    if len(anno) == 0:
        return False
    if ("boxes" in order or "boxes_category" in order) and "bbox" not in anno[0]:
        return False
    if "keypoints" in order:
        visible = sum(flag > 0 for entry in anno for flag in entry.get("keypoints", [])[2::3])
        return bool(visible >= _MIN_VISIBLE_KEYPOINTS)
    return True


class _AnnotatedImages(VisionDataset):
    """Images in `root`, described by the JSON file `ann_file`.

    Boxes are rows of x0, y0, x1, y1; categories count from 1; "info" is height, width and file name.
    `remove_images_without_annotations` drops crowds and empty boxes, then the images left bare.
    """

    supported_order: tuple[str, ...] = ("image", "boxes", "boxes_category", "info")
    keypoint_names: Sequence[str]
    _unwanted_image_keys: tuple[str, ...] = ()

    def __init__(
        self,
        root: StrPath,
        ann_file: StrPath,
        remove_images_without_annotations: bool = False,
        *,
        order: Sequence[str] | None = None,
    ) -> None:
        super().__init__(root, order=order, supported_order=self.supported_order)
        if "image" in self.order:
            opencv()
        with open(os.path.expanduser(ann_file), "rb") as file:
            try:
                self._index(json.load(file))
            except (KeyError, TypeError, ValueError) as error:
                raise ValueError(f"{os.fspath(ann_file)} is not in COCO's JSON format: {error!r}") from error
        self.ids = sorted(self.imgs)
        if remove_images_without_annotations:
            self._remove_bare_images()
        self.contiguous_category_id_to_json_id = dict(enumerate(sorted(self.cats), 1))
        self.json_category_id_to_contiguous_id = {
            v: k for k, v in self.contiguous_category_id_to_json_id.items()
        }

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        image_id = self.ids[index]
        return tuple(self._field(key, self.imgs[image_id], self.img_to_anns[image_id]) for key in self.order)

    def __len__(self) -> int:
        return len(self.ids)

    def get_img_info(self, index: int) -> Record:
        """Return the file's record of an image, with its "id", "file_name", "height" and "width"."""
        return self.imgs[self.ids[index]]

    def _index(self, document: Record) -> None:
        # Records that no field needs are most of a large file's memory.
        self.imgs: dict[Any, Record] = {image["id"]: image for image in document["images"]}
        for image in self.imgs.values():
            for key in self._unwanted_image_keys:
                image.pop(key, None)
        self.img_to_anns: dict[Any, list[Record]] = defaultdict(list)
        for annotation in document.get("annotations", []):  # Test splits have none.
            if "polygons" not in self.order:
                annotation.pop("segmentation", None)
            self.img_to_anns[annotation["image_id"]].append(annotation)
        self.cats: dict[Any, Record] = {category["id"]: category for category in document["categories"]}

    def _remove_bare_images(self) -> None:
        def is_usable(annotation: Record) -> bool:
            has_area = "bbox" not in annotation or min(annotation["bbox"][2:]) > 0
            return has_area and not annotation.get("iscrowd")

        for image_id in self.ids:
            annotations = list(filter(is_usable, self.img_to_anns.pop(image_id, [])))
            if has_valid_annotation(annotations, self.order):
                self.img_to_anns[image_id] = annotations
            else:
                del self.imgs[image_id]
        self.ids = sorted(self.imgs)

    def _field(self, key: str, image: Record, annotations: list[Record]) -> Any:
        match key:
            case "image":
                return read_image(os.path.join(self.root, image["file_name"]))
            case "boxes":
                boxes = np.array([entry["bbox"] for entry in annotations], np.float32).reshape(
                    len(annotations), 4
                )
                boxes[:, 2:] += boxes[:, :2]
                return boxes
            case "boxes_category":
                numbers = self.json_category_id_to_contiguous_id
                return np.array([numbers[entry["category_id"]] for entry in annotations], np.int32)
            case "keypoints":
                points = np.array([entry["keypoints"] for entry in annotations], np.float32)
                return points.reshape(len(annotations), -1 if annotations else len(self.keypoint_names), 3)
            case "info":
                return [image["height"], image["width"], image["file_name"]]
        raise NotImplementedError(f"{type(self).__name__} has no {key!r}")


class COCO(_AnnotatedImages):
    """The COCO dataset: images in `root`, with boxes and keypoints from the JSON file `ann_file`."""

    supported_order = ("image", "boxes", "boxes_category", "keypoints", "info")
    class_names = labels.COCO
    classes_originID = dict(  # noqa: N815, RUF012
        zip(labels.COCO, (n for n in range(1, 91) if n not in _UNUSED_CATEGORY_IDS), strict=True)
    )
    keypoint_names = labels.COCO_KEYPOINTS
    _unwanted_image_keys = ("license", "coco_url", "date_captured", "flickr_url")
