"""Tables of subclasses by name, from which objects are made out of strings."""

import json
import warnings
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from tensorkiln.core.errors import ArgumentError

Class = TypeVar("Class", bound=type)

_REGISTRY: dict[type, dict[str, type]] = {}


class Register(Protocol):
    def __call__(self, klass: Class, name: str | None = None) -> Class: ...


def get_registry(base_class: type) -> dict[str, type]:
    """The registered subclasses of `base_class`, by lower-case name."""
    return dict(_REGISTRY.get(base_class, {}))


def get_register_func(base_class: type, nickname: str) -> Register:
    """A class decorator that registers subclasses of `base_class`."""
    table = _REGISTRY.setdefault(base_class, {})

    def register(klass: Class, name: str | None = None) -> Class:
        if not issubclass(klass, base_class):
            raise ArgumentError(f"only subclasses of {base_class.__name__} can be registered, not {klass}")
        key = (name or klass.__name__).lower()
        if table.get(key, klass) is not klass:
            warnings.warn(f"{klass} replaces {table[key]} as the {nickname} {key!r}", stacklevel=2)
        table[key] = klass
        return klass

    return register


def get_alias_func(base_class: type, nickname: str) -> Callable[..., Callable[[Class], Class]]:
    """A function from names to a class decorator that registers a class under them."""
    register = get_register_func(base_class, nickname)

    def alias(*aliases: str) -> Callable[[Class], Class]:
        def decorate(klass: Class) -> Class:
            for name in aliases:
                register(klass, name)
            return klass

        return decorate

    return alias


def get_create_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """A function that makes an instance from a name and arguments, from JSON, or from an instance."""
    table = _REGISTRY.setdefault(base_class, {})

    def create(*args: Any, **kwargs: Any) -> Any:
        choice, rest = (args[0], args[1:]) if args else (kwargs.pop(nickname, None), ())
        if isinstance(choice, base_class):
            if rest or kwargs:
                raise ArgumentError(f"the {nickname} is already made, so it takes no more arguments")
            return choice
        if isinstance(choice, dict):
            return create(**choice)
        if not isinstance(choice, str):
            raise ArgumentError(f"the {nickname} must be a name or a {base_class.__name__}, not {choice!r}")
        if choice.startswith("["):
            name, settings = json.loads(choice)
            return create(name, *rest, **settings, **kwargs)
        if choice.startswith("{"):
            return create(**json.loads(choice), **kwargs)
        if choice.lower() not in table:
            raise ArgumentError(f"{choice!r} is not a registered {nickname}; there are {', '.join(table)}")
        return table[choice.lower()](*rest, **kwargs)

    return create
