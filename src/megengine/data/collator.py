"""Merging samples into a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


class Collator:
    """Stacks arrays and numbers along a new first axis, field by field through tuples, lists and dicts."""

    def apply(self, inputs: Sequence[Any]) -> Any:
        """Return the batch made of the samples `inputs`. Strings are left as a sequence."""
        if len(inputs) == 0:
            raise IndexError("Collator: there are no samples to make a batch of")
        first = inputs[0]
        if isinstance(first, str | bytes):
            return inputs
        if isinstance(first, np.ndarray | np.generic | int | float):
            return _stack(inputs)
        if isinstance(first, Mapping):
            return {key: self.apply([sample[key] for sample in inputs]) for key in first}
        if isinstance(first, Sequence):
            if len(lengths := set(map(len, inputs))) > 1:
                raise ValueError(f"Collator: samples have different numbers of fields: {sorted(lengths)}")
            fields = [self.apply(field) for field in zip(*inputs, strict=True)]
            return type(first)(*fields) if hasattr(first, "_fields") else fields
        raise TypeError(
            "Collator: samples must hold NumPy arrays, numbers, strings, dicts, tuples or lists; "
            f"found {type(first).__name__}"
        )


def _stack(values: Sequence[Any]) -> Any:
    try:
        return np.array(values)
    except ValueError:
        shapes = list(dict.fromkeys(map(np.shape, values)))
        raise ValueError(
            f"Collator: all arrays must have the same shape, but got {', '.join(map(str, shapes[:4]))}; "
            "resize or pad them, or give the loader another collator"
        ) from None
