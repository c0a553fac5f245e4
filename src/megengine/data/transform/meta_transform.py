"""The base of all transforms."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any


class Transform(ABC):
    """Changes samples on their way into a batch. A subclass defines `apply`."""

    def apply_batch(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """Transform each of the samples `inputs`."""
        return tuple(self.apply(sample) for sample in inputs)

    @abstractmethod
    def apply(self, input: Any) -> Any:
        """Transform one sample."""

    def __repr__(self) -> str:
        return type(self).__name__


class PseudoTransform(Transform):
    """Leaves samples as they are."""

    def apply(self, input: Any) -> Any:
        """Return `input`."""
        return input
