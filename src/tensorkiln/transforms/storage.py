"""Changing how a long-lived value is stored, which no transform needs to see."""

from typing import Any

import numpy as np

from ..core.interpreter import no_transforms
from ..core.values import Handle
from ..prims.shape import Arrange
from .tape import Tracked


def holder_of(handle: Handle) -> Any:
    """The object whose `value` is beneath the wrapping of tapes, and of a replay's inputs."""
    holder: Any = handle
    while isinstance(holder.value, Tracked) and hasattr(holder.value, "value"):
        holder = holder.value
    return holder


def store_as_filter(weight: Handle, output_axes: int) -> None:
    """Store a convolution's weight as (*taps, in, out), so that no call has to transpose it.

    The first `output_axes` axes together count the output channels: 2 for (groups, out per group, ...).
    Gradients come in the same layout, and optimizers keep it, so this copies once.
    """
    holder = holder_of(weight)
    array = holder.value
    if type(array) is not np.ndarray or array.ndim <= output_axes:
        return
    order = (*range(output_axes + 1, array.ndim), output_axes, *range(output_axes))
    if not array.transpose(order).flags.c_contiguous:
        with no_transforms():
            holder.value = Arrange(order)(array)
