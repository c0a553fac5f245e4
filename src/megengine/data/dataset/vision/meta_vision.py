"""The base of datasets of images."""

import os
from collections.abc import Sequence
from typing import Any

from megengine.data.dataset.meta_dataset import Dataset


class VisionDataset(Dataset):
    """A dataset in the folder `root`. `order` names the fields of each sample, out of `supported_order`."""

    def __init__(
        self, root: Any, *, order: Sequence[str] | None = None, supported_order: Sequence[str] | None = None
    ) -> None:
        self.root: Any = os.path.expanduser(root) if isinstance(root, str | bytes | os.PathLike) else root
        if order is None:
            order = ("image",)
        if not isinstance(order, Sequence):
            raise ValueError(f"order must be a sequence of field names, but got {order!r}")
        for key in order:
            if supported_order is not None and key not in supported_order:
                raise NotImplementedError(f"{type(self).__name__} has no {key!r}; it has {supported_order}")
        self.order = order

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} does not define __len__")

    @property
    def _default_root(self) -> str:
        return os.path.join(os.path.expanduser("~"), ".cache", "megengine", type(self).__name__)


class _InMemory(VisionDataset):
    """A dataset that has been read whole into `arrays`, one for each field."""

    arrays: tuple[Any, ...]

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple([field[index] for field in self.arrays])

    def __len__(self) -> int:
        return len(self.arrays[0])
