"""A Gluon loader as an iterator for modules."""

from typing import Any

import numpy as np

from .. import ndarray as nd
from ..io.io import BatchHolder, DataBatch, DataDesc


class DataLoaderIter(BatchHolder):
    """Gives a loader's pairs of data and label. A short last batch is padded with zeros."""

    def __init__(
        self, loader: Any, data_name: str = "data", label_name: str = "softmax_label", dtype: Any = "float32"
    ) -> None:
        data, label = next(iter(loader))
        super().__init__(len(data))
        self._loader, self.dtype = loader, dtype
        self.provide_data, self.provide_label = (
            [DataDesc(data_name, data.shape, dtype)],
            [DataDesc(label_name, label.shape, dtype)],
        )
        self.reset()

    def reset(self) -> None:
        self._batches = iter(self._loader)

    def iter_next(self) -> bool:
        if (pair := next(self._batches, None)) is None:
            return False
        pad = self.batch_size - len(pair[0])
        data, label = (
            [nd.array(np.pad(x.asnumpy(), [(0, pad)] + [(0, 0)] * (x.ndim - 1)), dtype=self.dtype)]
            for x in pair
        )
        self.current_batch = DataBatch(data, label, pad)
        return True
