"""Calls of a traced function that skip its Python code."""

import collections
import inspect
import numbers
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np

from tensorkiln.core.values import Value
from tensorkiln.runtime.replay.checked import Replay
from tensorkiln.runtime.replay.pure import Recording, record
from tensorkiln.transforms.tape import settled

from ..core._imperative_rt.errors import TraceError
from ..tensor import Parameter, Tensor, wrap
from .nesting import Same, mapped, signature, tensors_in

# A function that needs more recordings than this keeps changing, and is replayed with checks instead.
_MOST_RECORDINGS = 64
# The first call may create parameters or state, so a second gets a chance too.
_MOST_FAILURES = 2
_OURS = ("megengine", "tensorkiln", "numpy")
_READERS = {
    getattr(Tensor, name).__code__ for name in ("numpy", "item", "tolist", "__contains__", "__repr__")
}
# What `Recordings.__call__` returns for a call that it leaves to checked replay.
DECLINED = object()


class _Hole:
    """Stands for a tensor in the remembered form of a result, and keeps its labels, such as the device."""

    def __init__(self, tensor: Tensor) -> None:
        self.labels = vars(tensor).copy()

    def filled(self, value: Value) -> Tensor:
        tensor = wrap(value)
        if self.labels:
            vars(tensor).update(self.labels)
        return tensor


@dataclass
class _Entry:
    """The recordings for one signature, each with the form of its result. They differ in modes."""

    recordings: collections.deque[tuple[Recording, Any]] = field(default_factory=collections.deque)
    failures: int = 0


class Recordings:
    def __init__(self, function: Callable[..., Any], replay: Replay) -> None:
        self.function, self.replay = function, replay
        self._entries: dict[Hashable, _Entry] = {}
        self._attempts = 0

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = args, kwargs
        if kwargs or not all(isinstance(arg, Tensor) for arg in args):
            given = mapped(given, _as_tensor)
        key = signature(given if kwargs else given[0], _describe)
        tensors = [tensor for tensor in tensors_in(given) if not _has_identity(tensor)]
        entry = self._entries.get(key) or _Entry()
        for recording, form in tuple(entry.recordings):
            if (values := recording(tensors)) is not None:
                return _filled(form, values)
        if entry.failures >= _MOST_FAILURES or self._attempts >= _MOST_RECORDINGS:
            return DECLINED
        self._attempts += 1
        return self._record(self._entries.setdefault(key, entry), given, tensors)

    def _record(self, entry: _Entry, given: Any, tensors: list[Tensor]) -> Any:
        # The function gets stand-ins, in case it also reaches one of these tensors by another way.
        before = [settled(tensor.value) for tensor in tensors]
        stand_ins = list(map(_stand_in, tensors))
        supply, forms = iter(stand_ins), []
        args, kwargs = mapped(given, lambda x: next(supply) if _is_replaceable(x) else x)

        def body() -> list[Value]:
            result = self.function(*args, **kwargs)
            forms.append(mapped(result, lambda leaf: _Hole(leaf) if isinstance(leaf, Tensor) else leaf))
            return [tensor.value for tensor in tensors_in(result)]

        # A plain number among the arguments may be a learning rate that the function hands to its optimizer.
        leaves: list[Any] = []
        mapped(given, leaves.append)
        has_numbers = any(isinstance(leaf, numbers.Number) for leaf in leaves)
        try:
            values, recording = record(self.replay, body, stand_ins, _refuse_reading, has_numbers)
        finally:
            for tensor, stand_in, old in zip(tensors, stand_ins, before, strict=True):
                if stand_in.value is not old:
                    tensor.value = stand_in.value
        if recording is None:
            entry.failures += 1
        else:
            entry.recordings.appendleft((recording, forms[0]))
        return _filled(forms[0], values)


def _as_tensor(leaf: Any) -> Any:
    return Tensor(leaf) if isinstance(leaf, np.ndarray) else leaf


def _has_identity(tensor: Tensor) -> bool:
    """Whether an optimizer or a gradient manager may know this very tensor."""
    return isinstance(tensor, Parameter) or weakref.getweakrefcount(tensor) > 0


def _is_replaceable(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and not _has_identity(leaf)


def _describe(tensor: Tensor) -> Hashable:
    return Same(tensor) if _has_identity(tensor) else (tensor.value.shape, tensor.value.dtype)


def _stand_in(tensor: Tensor) -> Tensor:
    twin = object.__new__(type(tensor))
    twin.value, twin.__dict__ = tensor.value, tensor.__dict__
    return twin


def _filled(form: Any, values: list[Value]) -> Any:
    if type(form) is _Hole:
        return form.filled(values[0])
    supply = iter(values)
    return mapped(form, lambda leaf: leaf.filled(next(supply)) if type(leaf) is _Hole else leaf)


def _refuse_reading() -> None:
    """Raise if it is the user's code that reads a tensor. An operation that does so gets checked replay."""
    frame: FrameType | None = inspect.currentframe()
    asked = False
    while frame is not None and (module := frame.f_globals.get("__name__", "")).partition(".")[0] in _OURS:
        if frame.f_code in _READERS:
            asked = True
        elif asked and module != Tensor.__module__ and not module.startswith("numpy"):
            return
        frame = frame.f_back
    if asked and frame is not None:
        place = inspect.getframeinfo(frame)
        line = f": {place.code_context[0].strip()}" if place.code_context else ""
        raise TraceError(
            f"{place.filename}, line {place.lineno}, reads the numbers in a tensor{line}\n"
            "With without_host=True, Python runs only once and cannot follow them; "
            "use functional.where, or trace without that option"
        )
