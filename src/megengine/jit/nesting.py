"""Tensors inside nested lists, tuples and dicts."""

import copy
import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ..tensor import Tensor

_BY_VALUE = (bool, int, str, bytes, type(None))


def tensors_in(item: Any, found: list[Tensor] | None = None) -> list[Tensor]:
    """The tensors in `item`, in order."""
    found = [] if found is None else found
    if isinstance(item, Tensor):
        found.append(item)
    else:
        for part in _parts(item):
            if isinstance(part, Tensor):
                found.append(part)
            else:
                tensors_in(part, found)
    return found


def _parts(item: Any) -> Any:
    if isinstance(item, tuple | list):
        return item
    if isinstance(item, dict):
        return item.values()
    return _fields(item).values()


def _fields(item: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(item) or isinstance(item, type):
        return {}
    return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}


def mapped(item: Any, convert: Callable[[Any], Any]) -> Any:
    """`item` with `convert(leaf)` for each leaf, in the order of `tensors_in`."""
    if isinstance(item, Tensor):
        return convert(item)
    if isinstance(item, tuple | list):
        parts = [mapped(part, convert) for part in item]
        return type(item)(*parts) if hasattr(item, "_fields") else type(item)(parts)
    if isinstance(item, dict):
        table = copy.copy(item)
        table.update({key: mapped(part, convert) for key, part in item.items()})
        return table
    if fields := _fields(item):
        item = copy.copy(item)
        for name, part in fields.items():
            object.__setattr__(item, name, mapped(part, convert))
        return item
    return convert(item)


class Same:
    """Equal only to a wrapper of the very same object, which it keeps alive."""

    def __init__(self, item: object) -> None:
        self.item = item

    def __hash__(self) -> int:
        return id(self.item)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.item is self.item


def signature(item: Any, describe: Callable[[Tensor], Hashable]) -> Hashable:
    """A key that is equal for nestings of the same form, with equal plain values and the same objects."""
    if isinstance(item, Tensor):
        return describe(item)
    kind: Any = type(item)
    if isinstance(item, tuple | list):
        return kind, *[signature(part, describe) for part in item]
    if isinstance(item, _BY_VALUE):
        return kind, item
    if isinstance(item, np.generic):
        return kind, item.tobytes()
    if isinstance(item, float):
        return kind, item.hex()
    if isinstance(item, dict) or _fields(item):
        table = item if isinstance(item, dict) else _fields(item)
        return kind, *[(key, signature(part, describe)) for key, part in table.items()]
    return Same(item)
