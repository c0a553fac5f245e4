"""Reaching into modules by the paths that `named_modules` and `state_dict` give."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ..module import Module


def _child(parent: Any, part: str) -> Any:
    if isinstance(parent, list | tuple):
        return parent[int(part)]
    return parent[part] if isinstance(parent, dict) else getattr(parent, part)


def get_expand_structure(obj: Module, key: str) -> Any:
    """What the dotted path `key` leads to, through attributes, lists and dicts."""
    found: Any = obj
    for part in key.split("."):
        found = _child(found, part)
    return found


def _replaced(parent: Any, parts: list[str], value: Any) -> Any:
    """`parent` with the value in place. Only a tuple has to be made anew."""
    part, old = parts[0], _child(parent, parts[0])
    new = _replaced(old, parts[1:], value) if parts[1:] else value
    if new is old:
        return parent
    if isinstance(parent, tuple):
        items = list(parent)
        items[int(part)] = new
        return getattr(type(parent), "_make", tuple)(items)
    if isinstance(parent, list):
        parent[int(part)] = new
    elif isinstance(parent, dict):
        parent[part] = new
    else:
        setattr(parent, part, new)
    return parent


def set_expand_structure(obj: Module, key: str, value: Any) -> None:
    """Put `value` in place of what the dotted path `key` leads to."""
    _replaced(obj, key.split("."), value)


@contextlib.contextmanager
def set_module_mode_safe(module: Module, training: bool = False) -> Iterator[Module]:
    """Switch `module` and all inside it to one mode, and afterwards each back to its own."""
    before = [(inner, inner.training) for inner in module.modules()]
    try:
        for inner, _ in before:
            inner.train(training, recursive=False)
        yield module
    finally:
        for inner, mode in before:
            inner.training = mode
