"""Skipping the Python code of a built-in layer in a checked replay.

Such a layer is a pure function of its attributes and one value. If it is called at the same point of the
same path as before, with the same attributes, it would only repeat the same events. Checking that takes
a quarter of the time, which matters in the inference of small networks.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...core.values import Handle
from ...transforms.tape import settled
from .history import Event


@dataclass(slots=True)
class Shortcut:
    """With no `events`, it only says that this layer has none here."""

    forward: object
    attributes: tuple[object, ...]
    operand: int
    events: Sequence[Event] = ()
    # Where the new inputs come from, and their signature.
    handles: Sequence[Handle] = ()
    signature: object = None
    # The results before the last, which is the layer's own.
    spent: int = 0
    # A layer gets a second chance, as a convolution rearranges its weight in the first call.
    retried: bool = False


def is_built_in(layer: Any) -> bool:
    """False if someone has put a `forward` of their own on the layer or on its class."""
    code = getattr(layer.forward, "__func__", None)
    package = type(layer).__module__.partition(".")[0]
    return code is type(layer).forward and code.__globals__["__name__"].partition(".")[0] == package


def handles_of(attributes: Sequence[object]) -> list[Handle]:
    """The handles among `attributes`, freed of the wrapping that an earlier call left on their values."""
    handles = [item for item in attributes if isinstance(item, Handle)]
    for handle in handles:
        handle.value = settled(handle.value)
    return handles


def sources(handles: Sequence[Handle], before: Sequence[Any], inputs: Sequence[Any]) -> list[Handle] | None:
    """The handle that each of `inputs` came from, if there is just one, and none was written to."""
    by_array = {id(value): handle for handle, value in zip(handles, before, strict=True)}
    unchanged = all(map(operator.is_, [handle.value for handle in handles], before))
    if not unchanged or len(by_array) < len(handles) or any(id(array) not in by_array for array in inputs):
        return None
    return [by_array[id(array)] for array in inputs]


def is_closed(events: Sequence[Event], operand: int, first_result: int, first_input: int) -> bool:
    """Whether `events` read nothing older than themselves but `operand`."""
    return all(
        event.prim is not None
        and all(n == operand or n >= first_result or ~n >= first_input for n in event.operands)
        for event in events
    )
