"""How a vision transform reaches the fields of a sample, and how transforms are chained."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from megengine.data.transform.meta_transform import Transform
from megengine.data.transform.vision.functional import Array, _checked

Order = Sequence[str] | None

_GEOMETRIC_FIELDS = ("image", "coords", "boxes", "mask", "keypoints", "polygons")


class VisionTransform(Transform):
    """The base of transforms on an image and its annotations.

    `order` names the fields of a sample: "image", "boxes" (rows of x0, y0, x1, y1), "keypoints",
    "polygons", "coords" or "mask". Names that end in "category" or "info", and any further fields,
    pass through. A subclass defines `_apply_image`, `_apply_coords` and `_apply_mask`.
    """

    def __init__(self, order: Order = None) -> None:
        if order is None:
            order = ("image",)
        elif not isinstance(order, Sequence):
            raise ValueError(f"order must be a sequence of field names, but got {order!r}")
        for key in order:
            if not (key in _GEOMETRIC_FIELDS or key.endswith(("category", "info")) or self._get_apply(key)):
                raise NotImplementedError(f"order holds {key!r}, which is none of {_GEOMETRIC_FIELDS}")
        self.order = order

    def apply(self, input: Any) -> Any:
        """Transform a tuple of fields, or an image alone."""
        fields = list(input) if isinstance(input, tuple) else [input]
        for position, key in enumerate(self.order[: len(fields)]):
            if (method := self._get_apply(key)) is not None:
                fields[position] = method(fields[position])
        return fields[0] if len(fields) == 1 else tuple(fields)

    def _get_apply(self, key: str) -> Callable[[Any], Any] | None:
        return getattr(self, "_apply_" + key, None)

    def _get_image(self, input: Any) -> Any:
        if "image" not in self.order:
            raise ValueError(f"{self!r} needs an 'image' in its order, which is {self.order}")
        return input[self.order.index("image")] if isinstance(input, tuple) else input

    def _image_size(self, input: Any) -> tuple[int, int]:
        height, width, _ = _checked(self._get_image(input)).shape
        return height, width

    def _apply_image(self, image: Array) -> Array:
        raise NotImplementedError(f"{self!r} does not transform images")

    def _apply_coords(self, coords: Array) -> Array:
        raise NotImplementedError(f"{self!r} does not transform coordinates")

    def _apply_mask(self, mask: Array) -> Array:
        raise NotImplementedError(f"{self!r} does not transform masks")

    def _apply_boxes(self, boxes: Array) -> Array:
        # All four corners, so that a rotated box is still enclosed.
        corners = np.asarray(boxes).reshape(-1, 4)[:, [0, 1, 2, 1, 0, 3, 2, 3]].reshape(-1, 2)
        moved = self._apply_coords(corners).reshape(-1, 4, 2)
        return np.concatenate([moved.min(axis=1), moved.max(axis=1)], axis=1)

    def _apply_keypoints(self, keypoints: Array) -> Array:
        keypoints = np.asarray(keypoints)
        points = keypoints[..., :2]
        moved = self._apply_coords(points.reshape(-1, 2).copy()).reshape(points.shape)
        return np.concatenate([moved, keypoints[..., 2:]], axis=-1)

    def _apply_polygons(self, polygons: Iterable[Iterable[Array]]) -> list[list[Array]]:
        return [[self._apply_coords(np.array(outline)) for outline in instance] for instance in polygons]


class Compose(VisionTransform):
    """Applies `transforms` one after another, and gives all of them its own `order`.

    Each tuple in `shuffle_indices` holds positions, counted from 1, whose transforms swap places at
    random. With `batch_compose`, each transform's `apply_batch` gets the whole batch.
    """

    def __init__(
        self,
        transforms: Sequence[Any] = (),
        batch_compose: bool = False,
        shuffle_indices: Sequence[Sequence[int]] | None = None,
        *,
        order: Order = None,
    ) -> None:
        super().__init__(order)
        self.transforms = list(transforms)
        self.batch_compose = batch_compose
        self.shuffle_indices = None
        if shuffle_indices is not None:
            self.shuffle_indices = [tuple(position - 1 for position in group) for group in shuffle_indices]
            if any(index >= len(transforms) for group in self.shuffle_indices for index in group):
                raise IndexError(f"Compose: shuffle_indices goes beyond the {len(transforms)} transforms")
        self._set_order()

    def apply_batch(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """Transform each of the samples `inputs`."""
        if not self.batch_compose:
            return super().apply_batch(inputs)
        for transform in self._shuffle():
            inputs = transform.apply_batch(inputs)
        return inputs

    def apply(self, input: Any) -> Any:
        """Pass one sample through every transform."""
        for transform in self._shuffle():
            input = transform.apply(input)
        return input

    def _set_order(self) -> None:
        for transform in self.transforms:
            transform.order = self.order
            if isinstance(transform, Compose):
                transform._set_order()

    def _shuffle(self) -> list[Any]:
        if not self.shuffle_indices:
            return self.transforms
        shuffled = list(self.transforms)
        for group in self.shuffle_indices:
            drawn = [shuffled[index] for index in np.random.permutation(group)]
            for index, transform in zip(group, drawn, strict=True):
                shuffled[index] = transform
        return shuffled
