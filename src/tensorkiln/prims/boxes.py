"""Searches over boxes, whose work depends on the numbers in them."""

from dataclasses import dataclass

import numpy as np

from ..core import dtypes
from ..core.errors import DTypeError, ShapeError
from ..core.shapes import common_dtype
from ..core.values import Array, Spec, Value
from .linear import NonDifferentiable
from .shape import reshape
from .weighted import MAX_ROWS, merge_examples


@dataclass(frozen=True)
class BoxArgMax(NonDifferentiable):
    """Per box and channel, `row * width + column` of the first largest pixel, or -1 if the box has none.

    Images are (batch, height, width, channels). Boxes are (batch, count, 4), as top, bottom, left and
    right; they exclude their far edges, and are cut to the image. NaN is largest.
    """

    def infer(self, images: Spec, boxes: Spec) -> Spec:
        if images.ndim != 4 or boxes.ndim != 3 or boxes.shape[::2] != (images.shape[0], 4):
            raise ShapeError(f"{self.name}: boxes {boxes.shape} do not fit images {images.shape}")
        if images.shape[1] * images.shape[2] > MAX_ROWS:
            raise ShapeError(f"{self.name}: images {images.shape} have more than {MAX_ROWS} pixels")
        if boxes.dtype != dtypes.int32:
            raise DTypeError(f"{self.name}: boxes must be int32, not {boxes}")
        common_dtype(self.name, [images], dtypes.FLOATS)
        return Spec((*boxes.shape[:2], images.shape[3]), dtypes.int32)

    def reference(self, images: Array, boxes: Array) -> Array:
        _, height, width, channels = images.shape
        images = images.astype(dtypes.widened(images.dtype), copy=False)
        boxes = np.clip(boxes, 0, [height, height, width, width])
        found = np.full((*boxes.shape[:2], channels), -1, np.int32)
        for example, box in np.ndindex(*boxes.shape[:2]):
            top, bottom, left, right = boxes[example, box].tolist()
            pixels = images[example, top:bottom, left:right]
            if pixels.size:
                row, column = np.divmod(pixels.reshape(-1, channels).argmax(0), right - left)
                found[example, box] = (top + row) * width + left + column
        return found

    def batch(self, size: int, images: Value, boxes: Value) -> Value:
        batch = images.shape[1]
        found = self(merge_examples(size, batch, images), merge_examples(size, batch, boxes))
        return reshape(found, (size, batch, *found.shape[1:]))


@dataclass(frozen=True)
class Suppress(NonDifferentiable):
    """Greedy non-maximum suppression: which of (..., count, 4) boxes `x1, y1, x2, y2`, best first, stay.

    A box goes if its intersection over union with one that stays exceeds `threshold`. At most `limit` stay.
    """

    threshold: float
    limit: int

    def infer(self, boxes: Spec) -> Spec:
        if boxes.ndim < 2 or boxes.shape[-1] != 4:
            raise ShapeError(f"nms: boxes must have shape (count, 4), not {boxes.shape}")
        common_dtype("nms", [boxes], dtypes.FLOATS)
        return Spec(boxes.shape[:-1], dtypes.bool_)

    def reference(self, boxes: Array) -> Array:
        boxes = boxes.astype(dtypes.widened(boxes.dtype), copy=False)
        stays = np.zeros(boxes.shape[:-1], bool)
        for example in np.ndindex(*boxes.shape[:-2]):
            stays[example][self._survivors(boxes[example])] = True
        return stays

    def _survivors(self, boxes: Array) -> list[int]:
        left, top, right, bottom = np.ascontiguousarray(boxes.T)
        area = (right - left) * (bottom - top)
        rest = np.arange(len(boxes))
        found: list[int] = []
        while len(rest) and len(found) < self.limit:
            # The best few of those left are compared with all of them at once.
            best = rest[:32, None]
            width = np.minimum(right[rest], right[best]) - np.maximum(left[rest], left[best])
            height = np.minimum(bottom[rest], bottom[best]) - np.maximum(top[rest], top[best])
            shared = np.maximum(width, 0) * np.maximum(height, 0)
            gone = np.zeros(len(rest), bool)
            for at, overlapped in enumerate(shared > (area[rest] + area[best] - shared) * self.threshold):
                if not gone[at]:
                    found.append(int(rest[at]))
                    gone |= overlapped
            rest = rest[len(best) :][~gone[len(best) :]]
        return found[: self.limit]

    def batch(self, size: int, boxes: Value) -> Value:
        return self(boxes)
