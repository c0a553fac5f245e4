"""MegEngine's side of `frontends.FrontEnd`."""

import collections
import contextlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from megengine.module import Module
from megengine.tensor import Parameter, Tensor, wrap

from ..core.values import Value
from .frontends import Slot

TENSOR, MODULE = Tensor, Module
_SETTINGS = frozenset({type(None), bool, int, float, str})
_CONTAINERS = frozenset({list, tuple, dict, collections.OrderedDict})


def read(tensor: Tensor) -> Value:
    return tensor.value


stamp = read


def make(value: Value, like: Tensor, sources: Sequence[Any]) -> Tensor:
    tensor = wrap(value)
    if like._device is not None:
        tensor._device = like._device
    return tensor


def write(tensor: Tensor, value: Value) -> None:
    tensor.value = value


def is_scalar(tensor: Tensor) -> bool:
    return not tensor.shape


def mode() -> Hashable:
    return ()


def slots(module: Module) -> list[Slot]:
    """In the order of `named_tensors`. A place is (a module's attributes, the path within them)."""
    found: list[Slot] = []
    _visit_module(module, "", found, set())
    return found


def _visit_module(module: Module, prefix: str, found: list[Slot], seen: set[int]) -> None:
    seen.add(id(module))
    attributes = vars(module)
    # Most attributes are settings, and `isinstance` is slow for an abstract class.
    for name in sorted([name for name, item in attributes.items() if _may_hold_tensors(item)]):
        _visit(attributes[name], prefix + name, (attributes, name), found, seen)


def _may_hold_tensors(item: Any) -> bool:
    return type(item) not in _SETTINGS and (type(item) not in _CONTAINERS or len(item) > 0)


def _visit(item: Any, name: str, place: tuple[Any, ...], found: list[Slot], seen: set[int]) -> None:
    if isinstance(item, Tensor):
        found.append(Slot(name, item, isinstance(item, Parameter), place))
    elif isinstance(item, list | tuple | dict):
        for key in sorted(item, key=str) if isinstance(item, dict) else range(len(item)):
            if _may_hold_tensors(item[key]):
                _visit(item[key], f"{name}.{key}", (*place, key), found, seen)
    elif isinstance(item, Module) and id(item) not in seen:
        _visit_module(item, name + ".", found, seen)


@contextlib.contextmanager
def substituted(slots: Sequence[Slot], tensors: Mapping[str, Any]) -> Iterator[None]:
    undo = []
    try:
        for slot in slots:
            if slot.name in tensors:
                attributes, name, *path = slot.place
                undo.append((attributes, name, attributes[name]))
                attributes[name] = _replaced(attributes[name], path, tensors[slot.name])
        yield
    finally:
        for attributes, name, old in reversed(undo):
            attributes[name] = old


def _replaced(nest: Any, path: Sequence[Any], tensor: Tensor) -> Any:
    """A copy of `nest` with `tensor` at `path`."""
    if not path:
        return tensor
    copy = list(nest) if isinstance(nest, tuple) else nest.copy()
    copy[path[0]] = _replaced(nest[path[0]], path[1:], tensor)
    return getattr(type(nest), "_make", type(nest))(copy) if isinstance(nest, tuple) else copy
