"""Running a model many times, at whatever shapes arrive."""

import collections
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import ArgumentError, ShapeError, TransformError
from ..core.interpreter import no_transforms
from ..core.values import Array, Handle, Shape, Spec, Value, concrete, owns_buffer
from ..formats.model import Model, ModelInput
from ..ops.host import row_major
from ..transforms.tracing import trace
from .compile import Executable

_Runner: TypeAlias = Callable[..., Sequence[Value]]
_Signature: TypeAlias = tuple[tuple[Shape, np.dtype], ...]

# Once the cache is full, a new signature must come this often before it displaces the oldest.
_CALLS_TO_DISPLACE = 4
_MAX_COUNTED = 1024


class Session:
    """Checks a model's inputs, and compiles it once for each of up to `capacity` signatures.

    A model whose shapes depend on the numbers in its inputs runs operator by operator from there on, as do
    signatures that are too rare to earn a place. Several threads may call one session at once.
    """

    def __init__(self, model: Model, capacity: int = 8) -> None:
        self.model, self.capacity = model, capacity
        self._runners: dict[_Signature, _Runner] = {}
        self._waiting: collections.Counter[_Signature] = collections.Counter()
        self._lock = threading.Lock()

    def __call__(self, *values: Value) -> Sequence[Value]:
        """The outputs for one value per input. They may have any strides, and are not to be written."""
        signature = tuple([(value.shape, value.dtype) for value in values])
        return (self._runners.get(signature) or self._admit(signature))(*values)

    def run(self, inputs: Mapping[str, ArrayLike] | Sequence[ArrayLike]) -> list[Array]:
        """Row-major outputs that the caller owns, for arrays given by name or in order."""
        entries = self.model.inputs
        if isinstance(inputs, Mapping):
            names = self.model.input_names
            if inputs.keys() != set(names):
                raise ArgumentError(f"the model has inputs {list(names)}, but was given {list(inputs)}")
            inputs = [inputs[name] for name in names]
        elif len(inputs) != len(entries):
            names = self.model.input_names
            raise ArgumentError(f"the model has inputs {list(names)}, but was given {len(inputs)}")
        outputs = list(map(Handle, self(*map(_as_value, entries, inputs))))
        return list(map(_handed_over, outputs))

    def executable(self, specs: Sequence[Spec]) -> Executable | None:
        """The compiled model for these inputs, or None if its shapes depend on their numbers."""
        runner = self._admit(tuple(specs), at_once=True)
        return runner if isinstance(runner, Executable) else None

    def _admit(self, signature: _Signature, at_once: bool = False) -> _Runner:
        specs = [Spec(*entry) for entry in signature]
        self.model.check(specs)
        with self._lock:
            if runner := self._runners.get(signature):
                return runner
            if len(self._runners) >= self.capacity and not at_once:
                if len(self._waiting) >= _MAX_COUNTED:
                    self._waiting.clear()
                self._waiting[signature] += 1
                if self._waiting[signature] < _CALLS_TO_DISPLACE:
                    return self.model.function
                self._waiting.clear()
            self._runners[signature] = runner = self._compile(specs)
            if len(self._runners) > self.capacity:
                del self._runners[next(iter(self._runners))]
            return runner

    def _compile(self, specs: Sequence[Spec]) -> _Runner:
        with no_transforms():
            try:
                graph = trace(self.model.function, specs)
            except TransformError:
                return self._compile_first_part(specs)
            except ShapeError as error:
                if not specs:
                    raise
                pairs = zip(self.model.inputs, specs, strict=True)
                given = ", ".join(
                    f"{entry.name!r} is {spec} (the file says {entry})" for entry, spec in pairs
                )
                raise type(error)(f"the model cannot run when {given}: {error}") from None
            return Executable(graph)

    def _compile_first_part(self, specs: Sequence[Spec]) -> _Runner:
        if self.model.split is None:
            return self.model.function
        first, rest = self.model.split(specs)
        compiled = Executable(trace(first, specs))
        return lambda *values: rest(*compiled(*values))


def _handed_over(output: Handle) -> Array:
    """An output that nothing else refers to needs no copy."""
    if owns_buffer(output) and concrete(output.value).flags.c_contiguous:
        return concrete(output.value)
    return row_major(concrete(output.value))


def _as_value(entry: ModelInput, given: ArrayLike) -> Array:
    # Python numbers have no dtype of their own, so they take the input's if they are of its kind.
    array = np.asarray(given)
    plain = isinstance(given, list | tuple | int | float)
    if array.dtype.newbyteorder("=") == entry.dtype or (
        plain and np.can_cast(array.dtype, entry.dtype, "same_kind")
    ):
        array = np.require(array, entry.dtype, ["C", "A"])
        # A view of its own keeps caches that go by identity from mistaking a refilled array for the old one.
        return array.view(entry.dtype)
    return array
