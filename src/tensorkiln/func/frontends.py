"""What the transforms ask of a front end. One is imported only once its tensors or modules turn up."""

import functools
import importlib
import sys
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from ..core.errors import DTypeError
from ..core.interpreter import check_alive
from ..core.values import Value

_ADAPTERS = {"megengine": "._megengine", "mxnet": "._mxnet"}


class Slot(NamedTuple):
    """A place in a module that holds a tensor. A tensor that is shared has several."""

    name: str
    tensor: Any
    trainable: bool
    # Only the front end looks inside this.
    place: Any
    alias: str | None = None


class FrontEnd(Protocol):
    TENSOR: type
    MODULE: type

    def read(self, tensor: Any) -> Value:
        """The value, followed by the front end's own autodiff if that is recording."""

    def stamp(self, tensor: Any) -> object:
        """An object that is replaced when the tensor is written to."""

    def make(self, value: Value, like: Any, sources: Sequence[Any]) -> Any:
        """A new tensor of the kind and device of `like`, computed from the tensors `sources`."""

    def write(self, tensor: Any, value: Value) -> None: ...

    def is_scalar(self, tensor: Any) -> bool: ...

    def mode(self) -> Hashable:
        """The global switches that change what a function computes. None while it must run eagerly."""

    def slots(self, module: Any) -> list[Slot]: ...

    def substituted(self, slots: Sequence[Slot], tensors: Mapping[str, Any]) -> AbstractContextManager[None]:
        """A context in which the slots that `tensors` names hold those instead."""


@functools.cache
def _adapter(package: str) -> FrontEnd:
    adapter: Any = importlib.import_module(_ADAPTERS[package], __package__)
    return adapter  # type: ignore[no-any-return]


@functools.lru_cache(256)
def _owner(kind: type, role: str) -> FrontEnd | None:
    for package in _ADAPTERS.keys() & {base.__module__.partition(".")[0] for base in kind.__mro__}:
        if issubclass(kind, getattr(_adapter(package), role)):
            return _adapter(package)
    return None


def is_tensor(leaf: Any) -> bool:
    kind: Any = type(leaf)
    return _owner(kind, "TENSOR") is not None


def front_end(tensor: Any, what: str = "the argument") -> FrontEnd:
    kind: Any = type(tensor)
    if (owner := _owner(kind, "TENSOR")) is None:
        raise DTypeError(
            f"{what} must be a megengine Tensor or an mxnet NDArray, or tuples, lists and dicts of them, "
            f"not {kind.__name__}"
        )
    return owner


def front_end_of_module(op: str, module: Any) -> FrontEnd:
    kind: Any = type(module)
    if (owner := _owner(kind, "MODULE")) is None:
        raise DTypeError(f"{op}: expected a megengine Module or a Gluon Block, not {kind.__name__}")
    return owner


def modes() -> tuple[Hashable, ...]:
    return tuple([_adapter(package).mode() for package in _ADAPTERS if package in sys.modules])


def values_of(what: str, tensors: Sequence[Any]) -> list[Value]:
    values = [front_end(tensor, what).read(tensor) for tensor in tensors]
    for value in values:
        check_alive(value)
    return values


def tensors_like(values: Sequence[Value], likes: Sequence[Any], sources: Sequence[Any]) -> list[Any]:
    return [front_end(like).make(value, like, sources) for value, like in zip(values, likes, strict=True)]


def stamps_of(tensors: Sequence[Any]) -> list[object]:
    return [front_end(tensor).stamp(tensor) for tensor in tensors]


def written(tensors: Sequence[Any], stamps: Sequence[object]) -> list[int]:
    """The positions of the tensors that have been written to since `stamps` were taken."""
    return [at for at, stamp in enumerate(stamps_of(tensors)) if stamp is not stamps[at]]
