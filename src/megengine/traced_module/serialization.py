"""Finding the functions and classes that the file of a traced module names in strings."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from tensorkiln.formats.errors import FileFormatError

from ..module import Module
from ..serialization import current_reader
from ..tensor import Tensor

# The functions that `wrap` has made, by module and qualified name.
wrapped: dict[tuple[str, str], Callable[..., Any]] = {}


def _find(path: tuple[str, str]) -> Any:
    """What a file may name by the rules of the load that is under way."""
    module, name = path
    if (reader := current_reader.get()) is not None:
        return reader.find_class(module, name)
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


def function_at(path: tuple[str, str]) -> Any:
    if tuple(path) == (Tensor.__module__, "Tensor.__new__"):
        return Tensor.__new__
    found = wrapped.get(path) or _find(path)
    if isinstance(found, type) or not callable(found):
        raise FileFormatError(f"a traced module calls {'.'.join(path)}, which is not a function")
    return found


def class_or_module(path: Any) -> type:
    """The class at `path`, which is only a label, so that `Module` will do if it is absent."""
    try:
        found = path if isinstance(path, type) else _find(path)
    except (FileFormatError, ImportError, AttributeError):
        return Module
    return found if isinstance(found, type) else Module


class _ModuleState:
    """How MegEngine stores a built-in layer of a traced module."""

    module: tuple[str, str]
    state: dict[str, Any]

    def to_module(self) -> Module:
        """The layer. Each call gives the same one, so that sharing is kept."""
        if "_made" not in vars(self):
            cls = _find(self.module)
            if not (isinstance(cls, type) and issubclass(cls, Module)):
                raise FileFormatError(f"a traced module holds {'.'.join(self.module)}, which is not a Module")
            self._made: Module = cls.__new__(cls)
            self._made.__setstate__({name: restored(item) for name, item in self.state.items()})
        return self._made


def restored(item: Any) -> Any:
    return item.to_module() if isinstance(item, _ModuleState) else item
