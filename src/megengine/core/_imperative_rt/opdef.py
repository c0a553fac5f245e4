"""What the definitions of built-in operators share: named parameters, and choices that take strings."""

import enum
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np

from tensorkiln.core.errors import ArgumentError, DTypeError

# The default `workspace_limit`, a hint that is ignored.
NO_LIMIT = 2**64 - 1


class Choice(enum.Enum):
    """A parameter's alternatives. A member's name, in either letter case, stands for it."""

    @classmethod
    def of(cls, given: Any) -> Self:
        name = str(getattr(given, "name", given)).upper()
        for member in cls:
            if member.name.upper() == name:
                return member
        raise ArgumentError(f"{given!r} is not a {cls.__name__}; use one of {', '.join(cls.__members__)}")

    def dump(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, str) and other.upper() == self.name.upper())

    def __hash__(self) -> int:
        return hash(self.name)


# Not real dataclasses, of which so many would slow the import.
@dataclass_transform()
class OpDef:
    """An operator with its static parameters, for `core2.apply`.

    A subclass lists them as annotated attributes with defaults, in the order of its constructor.
    """

    _parameters: ClassVar[tuple[str, ...]] = ()
    # A label for profilers.
    scope = ""

    def __init_subclass__(cls) -> None:
        own = vars(cls).get("__annotations__", {})
        cls._parameters = tuple(dict.fromkeys([*cls._parameters, *own]))
        cls.__module__ = cls.__module__.replace(".layer_ops", ".ops")  # The path in MegEngine's pickles.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = dict(zip(self._parameters, args, strict=False))
        if len(given) < len(args) or given.keys() & kwargs.keys():
            raise DTypeError(f"{self} takes each of ({', '.join(self._parameters)}) at most once")
        self.__setstate__(given | kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._parameters and name != "scope":
            raise DTypeError(f"{self} has no parameter {name!r}; it takes ({', '.join(self._parameters)})")
        default = getattr(type(self), name)
        if isinstance(default, Choice):
            value = default.of(value)
        elif name == "dtype" and value is not None:
            value = np.dtype(value)
        elif isinstance(default, tuple) and name != "strategy":
            value = list(value)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in self._parameters}
        return {name: value.name if isinstance(value, Choice) else value for name, value in values.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in ({name: getattr(self, name) for name in self._parameters} | state).items():
            setattr(self, name, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OpDef) and type(other) is type(self) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash((type(self), self._key()))

    def _key(self) -> str:
        return repr(self.__getstate__())

    def __repr__(self) -> str:
        return type(self).__name__
