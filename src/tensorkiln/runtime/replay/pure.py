"""Pure replay: Python runs once, and later calls are one compiled segment on the same handles.

A recording is made during a checked call. It holds only if that call was a single segment, and left no
trace but its results and new values in handles that already existed. See also `core.host_state`.
"""

import gc
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ...core import host_state
from ...core.primitive import Composite, Primitive
from ...core.values import Handle, Value, is_stored, spec_of
from ...transforms.tape import settled
from .checked import Pending, Replay, Session
from .handles import Watcher, peek, poke
from .history import Event
from .segment import Inputs, Segment

Fetch: TypeAlias = Callable[[], Sequence[Value]]
# A result's number, an input's number (which is negative), or a constant.
_Source: TypeAlias = int | Value


class Recording:
    """Repeats a call. `record` makes one."""

    def __init__(self, capture: "_Capture", segment: Segment | None, count: int) -> None:
        self._segment, self._lock = segment, capture.replay.lock
        self._constants = capture.constants
        self._handles = list(map(_weakly, capture.watcher.older[count:]))
        self._reads = capture.reads
        self._fetches = capture.fetches
        self._conditions = [(owner, read, read(owner)) for owner, read in capture.conditions.values()]
        self._varying = [index for place, index, _ in self._reads if place < count]
        self._varying += [index for _, indices in self._fetches for index in indices]
        places = {number: place for place, number in enumerate(() if segment is None else segment.live)}

        # Inputs that are passed on unchanged. They follow the results in the list that a call indexes.
        self._passed: list[int] = []

        def locate(source: _Source) -> _Source:
            if not isinstance(source, int):
                return source
            if source not in places:
                places[source] = len(places)
                self._passed.append(~source)
            return places[source]

        self._writes = [(place, locate(source)) for place, source in capture.writes]
        self._outputs = list(map(locate, capture.outputs))

    def __call__(self, arguments: Sequence[Handle]) -> list[Value] | None:
        """The outputs, or None, with nothing changed, if the recording does not hold for this call."""
        for owner, read, expected in self._conditions:
            if read(owner) != expected:
                return None
        handles: list[Any] = [*arguments, *[reference() for reference in self._handles]]
        inputs = self._constants.copy()
        if not self._gather(handles, inputs):
            return None
        for fetch, indices in self._fetches:
            for index, value in zip(indices, fetch(), strict=True):
                inputs[index] = value
        passed = [inputs[index] for index in self._passed]
        values = [*self._run(handles, inputs), *passed]
        for place, source in self._writes:
            handles[place].value = values[source] if type(source) is int else source
        return [values[source] if isinstance(source, int) else source for source in self._outputs]

    def _gather(self, handles: Sequence[Handle | None], inputs: Inputs) -> bool:
        for place, index, (shape, dtype) in self._reads:
            handle = handles[place]
            if handle is None:
                return False
            value = handle.value
            if type(value) is not np.ndarray:
                handle.value = value = settled(value)
                if not is_stored(value):
                    return False
            if value.shape != shape or value.dtype != dtype:
                return False
            inputs[index] = value
        return True

    def _run(self, handles: Sequence[Any], inputs: Inputs) -> Sequence[Value]:
        if self._segment is None:
            return ()
        passing = [id(inputs[index]) for index in self._varying]
        # Handles let go of their old values, so that the segment may reuse the buffers.
        for place, _ in self._writes:
            handles[place].value = None
        try:
            with self._lock:
                return self._segment.run(inputs, passing)
        except BaseException:
            for place, index, _ in self._reads:
                handles[place].value = inputs[index]
            raise


def _numbers_of(read: Fetch) -> list[object]:
    return [value.tobytes() if isinstance(value, np.ndarray) else None for value in read()]


def _weakly(handle: Handle) -> Callable[[], Handle | None]:
    return weakref.ref(handle) if hasattr(handle, "__weakref__") else lambda: handle


class _Finder(Watcher):
    def __init__(self, capture: "_Capture") -> None:
        super().__init__()
        self.capture = capture
        self.newer: list[weakref.ref[Handle]] = []

    def found(self, handle: Handle) -> None:
        value = settled(peek(handle))
        if not is_stored(value):
            self.capture.needs_python()
        elif self.capture.repeatable:
            pending = self.capture.new_input(value)
            self.capture.reads.append((len(self.older) - 1, ~pending.index, spec_of(value)))
            poke(handle, pending)

    def made(self, handle: Handle) -> None:
        if hasattr(handle, "__weakref__"):
            self.newer.append(weakref.ref(handle))


class _Capture(Session):
    """A session that notes where each input comes from, and where each result goes."""

    def __init__(
        self, replay: Replay, arguments: Sequence[Handle], on_read: Callable[[], None], pins: bool
    ) -> None:
        super().__init__(replay, [handle.value for handle in arguments])
        self.on_read, self.pins, self.repeatable = on_read, pins, True
        self._settings: list[tuple[Fetch, object]] = []
        self.watcher = _Finder(self)
        self.reads: list[tuple[int, int, Any]] = []
        self.fetches: list[tuple[Fetch, list[int]]] = []
        self.conditions: dict[tuple[int, object], tuple[Any, Callable[[Any], object]]] = {}
        self.writes: list[tuple[int, _Source]] = []
        self.outputs: list[_Source] = []
        self.constants: Inputs = []
        self._given: list[Pending] = []

    def new_input(self, array: Value) -> Pending:
        """An input of its own, even if another handle has the same array today."""
        following, spec = self.path[-1].following, spec_of(array)
        self.path.append(following.get(spec) or following.setdefault(spec, Event()))
        self.replay.events += 1
        pending = object.__new__(Pending)
        pending.interpreter, pending.index, pending.value = self, ~len(self.inputs), array
        pending.shape, pending.dtype = spec
        self.inputs.append(None)
        self._given.append(pending)
        return pending

    def fetch(self, read: Fetch) -> Sequence[Value]:
        values = read()
        if not self.repeatable or any(type(value) is not np.ndarray for value in values):
            return values
        self.passing.update(map(id, values))
        pendings = list(map(self.new_input, values))
        self.fetches.append((read, [~pending.index for pending in pendings]))
        return pendings

    def fetch_setting(self, read: Fetch) -> Sequence[Value]:
        values = read()
        if any(type(value) is not np.ndarray for value in values):
            return values
        self._settings.append((read, _numbers_of(read)))
        if self.pins:
            self.depend_on(read, _numbers_of)
        return self.fetch(read)

    def depend_on(self, owner: Any, read: Callable[[Any], object]) -> None:
        self.conditions[id(owner), read] = owner, read

    def needs_python(self) -> None:
        self.repeatable = False

    def can_defer(self, prim: Primitive[Any]) -> bool:
        return super().can_defer(prim) or not isinstance(prim, Composite)

    def read(self) -> None:
        self.on_read()
        self.interrupt()

    def interrupt(self) -> None:
        self.repeatable = False
        self.flush()

    def note_destinations(self, outputs: Sequence[Value]) -> None:
        if any(_numbers_of(read) != numbers for read, numbers in self._settings):
            self.repeatable = False
        self.outputs = list(map(self._source, outputs))
        for place, index, _ in self.reads:
            source = self._source(peek(self.watcher.older[place]))
            if not isinstance(source, int) or source != ~index:
                self.writes.append((place, source))
        self.constants = self.inputs.copy()

    def _source(self, value: Value) -> _Source:
        value = settled(value)
        if type(value) is Pending:
            return value.index
        if not is_stored(value):  # A recorder is still following it.
            self.repeatable = False
        return value

    def flush(self) -> Segment | None:
        # An input's array is taken last, as a convolution may have rearranged it in memory.
        while self._given:
            pending = self._given.pop()
            self.inputs[~pending.index] = pending.value
            pending.become(pending.value)
            del pending
        return super().flush()


def record(
    replay: Replay,
    body: Callable[[], Sequence[Value]],
    arguments: Sequence[Handle],
    on_read: Callable[[], None],
    pin_settings: bool = False,
) -> tuple[list[Value], Recording | None]:
    """The outputs of `body()`, and a recording of it, if it can be repeated without Python.

    Replays put other handles in the place of `arguments`, which must be distinct. `on_read` is called
    before `body` reads any numbers that a replay could change, and may raise. With `pin_settings`, the
    recording holds only for the present settings, as it must if `body` may be what sets them.
    """
    capture = _Capture(replay, arguments, on_read, pin_settings)
    watcher = capture.watcher
    token = host_state.listener.set(capture)
    try:
        with capture:
            with watcher.watching():
                for handle in arguments:
                    watcher.meet(handle)
                outputs = body()
            capture.note_destinations(outputs)
            segment = capture.flush()
    finally:
        host_state.listener.reset(token)
        for handle in watcher.older:
            handle.value = settled(handle.value)
    if any(reference() is not None for reference in watcher.newer):
        gc.collect()
    repeatable = capture.repeatable and all(reference() is None for reference in watcher.newer)
    recording = Recording(capture, segment, len(arguments)) if repeatable else None
    watcher.older.clear()
    return list(map(settled, outputs)), recording
