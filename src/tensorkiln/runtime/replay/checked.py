"""Checked replay: Python runs on every call, and its primitives run later, together and compiled.

A session is lazy evaluation beneath every transform. It gives out placeholders, and follows the tree of
earlier calls. When numbers are read, or the call ends, the placeholders that are still in use are
computed by the segment for that path. So the outcome is the eager one, whatever Python does.
"""

from __future__ import annotations

import contextlib
import itertools
import operator
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ...core import plans
from ...core.errors import TransformError
from ...core.interpreter import Interpreter, no_transforms, stack
from ...core.primitive import Composite, Primitive
from ...core.values import Array, Handle, Placed, Tracer, Value, concrete, spec_of
from ...graph.ir import Constant, Node, Result, in_order
from ...transforms import tape
from ...transforms.custom import CustomDerivative
from ...transforms.tape import Tracked
from ..compile import Executable
from ..staged import Compiler
from . import backward, shortcuts
from .history import Event, Inlined, as_nodes, infer
from .segment import Budget, Inputs, Segment

# About 100 MB of history. Past it, a function starts afresh.
_MOST_EVENTS = 200_000

_allocate = object.__new__
_ndarray = np.ndarray
_value_of = operator.attrgetter("value")
_NO_RECORDERS = tape.Node(None, (), ())
with no_transforms():
    _LOWEST_TAPE = tape.Recorder().tape


class Pending(Tracked):
    """The value numbered `index` in a session, which is not yet computed.

    Anything may hold on to it, so once computed it turns into a `Tracked` that no recorder follows.
    Every part of the engine already sees through those.
    """

    __slots__ = ()

    def concrete(self) -> Array:
        if not isinstance(self.interpreter, Session):
            raise TransformError(f"a {spec_of(self)} value was never computed, as its traced call failed")
        self.interpreter.read()
        return concrete(self.value)

    def become(self, value: Value) -> None:
        self.value, self.node, self.index, self.interpreter = value, _NO_RECORDERS, 0, _LOWEST_TAPE
        self.__class__ = Tracked  # type: ignore[assignment]


class _Failed(Interpreter):
    name = "a traced call that failed"
    level, alive = 0, False


# CPython versions count temporaries differently, so measure an object that only its list refers to.
_is_shared = next(map(sys.getrefcount, [object()])).__lt__


class Replay:
    """What is remembered of one function from call to call."""

    def __init__(self, compiler: Compiler = Executable) -> None:
        self.start, self.events, self.budget = Event(), 0, Budget(compiler)
        self.pullbacks: dict[Hashable, backward.Pullback | None] = {}
        self.lock = threading.RLock()

    def session(self, arguments: Iterable[Value] = ()) -> Session:
        """A context for one call. `arguments` are known to differ from call to call."""
        return Session(self, arguments)


class Session(Interpreter):
    """One call. It belongs to the thread that entered it."""

    name = "a traced function"
    sees_constants = True
    level = 0

    def __init__(self, replay: Replay, arguments: Iterable[Value]) -> None:
        if replay.events > _MOST_EVENTS:
            replay.start, replay.events, replay.pullbacks = Event(), 0, {}
        self.replay = replay
        self.passing = {id(stored(value)) for value in arguments}
        self._restart()

    def _restart(self) -> None:
        self.path = [self.replay.start]
        self.results: list[Any] = []
        self.inputs: Inputs = []
        self._numbers: dict[int, int] = {}
        self._state: list[Handle] = []

    def __enter__(self) -> None:
        self._token = stack.set((self, *stack.get()))

    def __exit__(self, *exception: object) -> None:
        stack.reset(self._token)
        self.flush()

    def dispatch(self, prim: Primitive[Any], args: Sequence[Any]) -> Any:
        # Every primitive of a traced function passes here, so this avoids calls.
        key: list[Any] = [id(prim)]
        new: tuple[Array, ...] = ()
        for arg in args:
            kind = type(arg)
            if kind is Pending and arg.interpreter is self:
                key.append(arg.index)
                continue
            if kind is not _ndarray:
                if kind is Tracked and arg.node is _NO_RECORDERS:
                    arg = arg.value
                elif kind is Tracked or not isinstance(arg, Placed):
                    return self._route(prim, args)
            number = self._numbers.get(id(arg))
            if number is None:
                number = arg.shape, arg.dtype  # type: ignore[assignment]
                new += (arg,)
            key.append(number)
        event = self.path[-1].following.get(tuple(key)) or self._extend(prim, args, key)
        if event is None:
            return self._apply_now(prim, args)
        self.path.append(event)
        for arg in new:
            self._numbers[id(arg)] = ~len(self.inputs)
            self.inputs.append(arg)
        results = self.results
        first = len(results)
        for spec in event.specs:
            out = _allocate(Pending)
            out.interpreter, out.index = self, len(results)
            out.shape, out.dtype = spec
            results.append(out)
        return tuple(results[first:]) if event.spec is None else out

    def _route(self, prim: Primitive[Any], args: Sequence[Any]) -> Any:
        for arg in args:
            if type(arg) is Tracked:
                if arg.interpreter is not _LOWEST_TAPE:
                    return super().dispatch(prim, args)
            elif type(arg) is not _ndarray and (type(arg) is not Pending or arg.interpreter is not self):
                return super().dispatch(prim, args)
        return _LOWEST_TAPE.process(prim, args)

    def pull_back(
        self,
        recorder: tape.Recorder,
        outputs: Sequence[Value],
        cotangents: Sequence[Value],
        sources: Sequence[Tracked],
    ) -> list[Value | None] | None:
        """The gradients of `sources` in one event, or None if the rules have to run one by one."""
        described = backward.describe(recorder, outputs, cotangents, sources)
        if described is None:
            return None
        form, operands = described
        try:
            pullback = self.replay.pullbacks[form]
        except KeyError:
            pullback = self.replay.pullbacks[form] = backward.traced(recorder, outputs, sources, operands)
            self.replay.events += len(operands)
        if pullback is None:
            return None
        grads: list[Value | None] = [None] * len(sources)
        found = self.dispatch(pullback.prim, operands)[-len(pullback.reached) :]
        for index, grad in zip(pullback.reached, found, strict=True):
            grads[index] = grad
        return grads

    def apply_layer(self, layer: Any, x: Handle, wrap: Callable[[Value], Handle]) -> Any:
        """`layer.forward(x)`, which must depend only on the layer's attributes and the value of `x`."""
        operand = x.value
        if type(operand) is not Pending or operand.interpreter is not self:
            return layer.forward(x)
        known, attributes = self.path[-1].shortcut, layer.__dict__
        if (
            known is None
            or known.operand != operand.index
            or known.forward is not type(layer).forward
            or len(attributes) != len(known.attributes)
            or not all(map(operator.is_, attributes.values(), known.attributes))
        ):
            return self._learn_layer(layer, x, operand.index)
        if not known.events:
            return layer.forward(x) if known.retried else self._learn_layer(layer, x, operand.index)
        arrays = list(map(_value_of, known.handles))
        if plans.signature(*arrays) != known.signature:
            return self._learn_layer(layer, x, operand.index)
        inputs, results = self.inputs, self.results
        for array in arrays:
            self._numbers[id(array)] = ~len(inputs)
            inputs.append(array)
        self.path += known.events
        for _ in range(known.spent):
            results.append(object())
        out = _allocate(Pending)
        out.interpreter, out.index = self, len(results)
        out.shape, out.dtype = known.events[-1].specs[-1]
        results.append(out)
        return wrap(out)

    def _learn_layer(self, layer: Any, x: Handle, operand: int) -> Any:
        path, results, inputs = self.path, self.results, self.inputs
        start, first_result, first_input = len(path), len(results), len(inputs)
        known = shortcuts.Shortcut(type(layer).forward, tuple(vars(layer).values()), operand)
        handles = shortcuts.handles_of(known.attributes)
        before = list(map(_value_of, handles))
        out = layer.forward(x)
        found = shortcuts.sources(handles, before, inputs[first_input:])
        if (
            found is not None
            and self.path is path
            and shortcuts.is_built_in(layer)
            and type(out) is type(x)
            and not vars(out)
            and len(results) > first_result
            and out.value is results[-1]
            and shortcuts.is_closed(path[start:], operand, first_result, first_input)
        ):
            known.events, known.handles, known.spent = path[start:], found, len(results) - first_result - 1
            known.signature = plans.signature(*inputs[first_input:])
        known.retried = path[start - 1].shortcut is not None
        path[start - 1].shortcut = known if known.signature is not None or not known.events else None
        return out

    def process(self, prim: Primitive[Any], args: Sequence[Value]) -> Any:
        for arg in args:
            if isinstance(arg, Placed):
                continue
            if not (arg.interpreter is self if isinstance(arg, Tracer) else type(arg) is _ndarray):
                if isinstance(arg, Tracer):
                    raise TransformError(f"{prim.name}: an operand is still being computed by another thread")
                raise TypeError(f"{prim.name}: operands must be engine values, not {type(arg).__name__}")
        with self.resumed():
            return self.dispatch(prim, args)

    def keep_state(self, handles: Sequence[Handle]) -> None:
        # They get bare arrays back, on which eager code is quickest.
        self._state += handles

    def can_defer(self, prim: Primitive[Any]) -> bool:
        """Whether `prim` may run later. Most effects may not: another process may be waiting for one."""
        return (prim.may_wait or not prim.has_effects) and not isinstance(prim, CustomDerivative)

    def _extend(self, prim: Primitive[Any], args: Sequence[Value], key: Sequence[Any]) -> Event | None:
        if not self.can_defer(prim):
            return None
        try:
            with no_transforms():
                specs = map(spec_of, args)
                spec = (
                    prim.infer(*specs)
                    if prim.has_effects or isinstance(prim, Inlined)
                    else infer(prim, *specs)
                )
        except TransformError:  # The shape of its result depends on numbers.
            return None
        fresh = itertools.count(len(self.inputs))
        operands = [part if isinstance(part, int) else ~next(fresh) for part in key[1:]]
        self.replay.events += 1
        return self.path[-1].following.setdefault(tuple(key), Event(prim, operands, spec))

    def _apply_now(self, prim: Primitive[Any], args: Sequence[Value]) -> Any:
        if isinstance(prim, Composite) and (prim.has_effects or isinstance(prim, CustomDerivative)):
            # Its own primitives come back here, to be compiled with their neighbours.
            return prim.evaluate(args)
        self.interrupt()
        with no_transforms():
            result = prim(*[x if isinstance(x, Placed) else concrete(x) for x in map(stored, args)])
        self.passing.update(map(id, result if prim.multiple_results else (result,)))
        return result

    def read(self) -> None:
        """Compute everything, as Python asks for the numbers in a placeholder."""
        self.interrupt()

    def interrupt(self) -> None:
        """Compute everything in the middle of the call."""
        self.flush()

    def flush(self) -> Segment | None:
        """Compute the placeholders that are still in use, and return the segment that did."""
        path, results, inputs, state = self.path, self.results, self.inputs, self._state
        if len(path) == 1:
            return None
        self._restart()
        in_use = bytes(map(_is_shared, map(sys.getrefcount, results)))
        token = stack.set(())
        segment = path[-1].segments.get(in_use)
        try:
            if segment is None:
                live = list(itertools.compress(itertools.count(), in_use))
                segment = path[-1].segments[in_use] = Segment(path, live, inputs, self.replay.budget)
                self.replay.events += len(path) // 8
            with self.replay.lock:
                values = segment.run(inputs, self.passing)
        except BaseException:
            _salvage(path, results, in_use, inputs, {} if segment is None else segment.replaces)
            raise
        finally:
            stack.reset(token)
        for number, value in zip(segment.live, values, strict=True):
            results[number].become(value)
        for handle in state:
            wrapped = handle.value
            if type(wrapped) is Tracked and wrapped.node is _NO_RECORDERS:
                handle.value = wrapped.value
        self.passing.update(map(id, values))
        return segment


def _salvage(
    path: Sequence[Event], results: Sequence[Pending], in_use: bytes, inputs: Inputs, replaces: dict[int, int]
) -> None:
    """After a failure, leave state as it was before the segment, and compute what else can be."""
    nodes, _ = as_nodes(path, list(map(Node.constant, inputs)))
    lost = []
    for pending in itertools.compress(results, in_use):
        if pending.index in replaces:
            pending.become(inputs[replaces[pending.index]])
        else:
            pending.interpreter = _Failed()
            lost.append(pending)
    values: dict[Node, Any] = {}
    for node in in_order([nodes[pending.index] for pending in lost]):
        op = node.op
        args: list[Any] = [values.get(arg) for arg in node.args]
        if isinstance(op, Constant):
            values[node] = op.array
        elif isinstance(op, Result) and args[0] is not None:
            values[node] = args[0][op.index]
        elif isinstance(op, Primitive) and not op.has_effects and all(arg is not None for arg in args):
            with contextlib.suppress(Exception):
                values[node] = op(*args)
    for pending in lost:
        if nodes[pending.index] in values:
            pending.become(values[nodes[pending.index]])


def stored(value: Value) -> Value:
    """What is beneath the wrapping of tapes."""
    while type(value) is Tracked:
        value = value.value
    return value


def current_session() -> Session | None:
    """The session of the traced call that is running, if there is one."""
    active = stack.get()
    return active[0] if active and isinstance(active[0], Session) else None


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Run eagerly for a while, inside a traced call."""
    session = current_session()
    if session is not None:
        session.interrupt()
    token = stack.set(stack.get()[session is not None :])
    try:
        yield
    finally:
        stack.reset(token)
