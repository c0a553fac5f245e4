"""Applying an optimizer's step to a parameter and its state, where they lie."""

from collections.abc import Sequence
from typing import SupportsFloat

import numpy as np

from ..core import dtypes
from ..core.interpreter import no_transforms, stack
from ..core.primitive import overwrite
from ..core.values import Handle, Value, scalar
from ..prims.pointwise import cast
from ..prims.shape import Arrange, reshape
from ..prims.steps import GroupStep, Step
from ..transforms.storage import holder_of


def hyper_parameters(*settings: SupportsFloat | Handle) -> list[Value]:
    """Numbers or one-element tensors as the 0-d operands of a step."""
    return [
        reshape(cast(setting.value, dtypes.float32), ())
        if isinstance(setting, Handle)
        else scalar(float(setting), dtypes.float32)
        for setting in settings
    ]


def update(step: Step, targets: Sequence[Handle], grad: Value, settings: Sequence[Value]) -> None:
    """Advance `targets`, which are a parameter and then its state."""
    if len(grad.shape) > 2:
        _follow_layout(targets)
    overwrite(step, targets, grad, *settings)


def update_group(
    step: Step, members: Sequence[Sequence[Handle]], grads: Sequence[Value], settings: Sequence[Value]
) -> None:
    """`update` for each member. A replay, which pays by the primitive, sees only one."""
    handles = [handle for targets in members for handle in targets] if stack.get() else ()
    if not handles or len(set(map(id, handles))) < len(handles):
        for targets, grad in zip(members, grads, strict=True):
            update(step, targets, grad, settings)
        return
    for targets, grad in zip(members, grads, strict=True):
        if len(grad.shape) > 2:
            _follow_layout(targets)
    overwrite(GroupStep(step, len(members), len(members[0])), handles, *grads, *settings)


def _follow_layout(targets: Sequence[Handle]) -> None:
    for state in targets[1:]:
        _store_like(holder_of(state), holder_of(targets[0]).value)


def _store_like(state: Handle, parameter: Value) -> None:
    """Follow a filter that was rearranged in memory, so that the step reads all its operands in order."""
    array = state.value
    if type(array) is not np.ndarray or type(parameter) is not np.ndarray:
        return
    if array.shape != parameter.shape or array.strides == parameter.strides:
        return
    order = tuple(sorted(range(array.ndim), key=parameter.strides.__getitem__, reverse=True))
    if not array.transpose(order).flags.c_contiguous:
        with no_transforms():
            state.value = Arrange(order)(array)
