"""The Objects365 detection dataset."""

from megengine.data.dataset.vision import labels
from megengine.data.dataset.vision.coco import _AnnotatedImages


class Objects365(_AnnotatedImages):
    """Images in `root`, with boxes from `ann_file`, which is in COCO's JSON format."""

    class_names = labels.OBJECTS365
