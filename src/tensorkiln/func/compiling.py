"""`compile`: a function is traced once for each kind of call, and then runs as one compiled graph."""

import collections
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core import host_state
from ..core.errors import DTypeError, TransformError
from ..core.interpreter import no_transforms, stack
from ..core.values import Array, Handle, Spec, Value, is_stored, spec_of
from ..graph.ir import Graph, Input, Node
from ..runtime.compile import Executable
from ..runtime.replay.handles import Watcher, peek, poke
from ..transforms.autocast import current_policy
from ..transforms.custom import CustomDerivative
from ..transforms.tape import settled
from ..transforms.tracing import Traced, Tracing
from .calls import Function, entered, named_after
from .frontends import front_end, is_tensor, modes, stamps_of, tensors_like, values_of, written
from .trees import Tree, flatten

_CAPACITY = 32
# Graphs for one kind of arguments, which differ in the modes of modules or the shapes of captured tensors.
_VARIANTS = 4
Fetch = Callable[[], Sequence[Value]]


class _Tracing(Tracing):
    name = "compile"
    # What depends on no input is computed at once, so that it can be read.
    sees_constants = False


class _Capture(Watcher):
    """Makes graph inputs of all that a function takes from elsewhere: tensors, random keys and settings."""

    def __init__(self) -> None:
        super().__init__()
        # A custom function is traced at once, while the tensors that it refers to are stand-ins.
        self.tracing = _Tracing(lambda prim, specs: not isinstance(prim, CustomDerivative))
        self.inputs: list[Node] = []
        # What the inputs are in the call that is being traced.
        self.values: list[Value] = []
        # For each of `older`, its real value and its stand-in.
        self.swapped: list[tuple[Value, Traced]] = []
        self.fetches: list[tuple[Fetch, list[Traced]]] = []
        self.conditions: dict[tuple[int, object], tuple[Any, Callable[[Any], object]]] = {}

    def new_input(self, value: Value) -> Traced:
        self.values.append(settled(value))
        self.inputs.append(Node(Input(len(self.inputs)), (), spec_of(value)))
        return Traced(self.tracing, self.inputs[-1])

    def found(self, handle: Handle) -> None:
        value = peek(handle)
        self.swapped.append((value, self.new_input(value)))
        # Anything else is quantized or being differentiated, and the graph will not be run.
        if not is_stored(settled(value)):
            raise _NotPlainError
        poke(handle, self.swapped[-1][1])

    def fetch(self, read: Fetch) -> Sequence[Value]:
        with no_transforms():
            values = read()
        self.fetches.append((read, list(map(self.new_input, values))))
        return self.fetches[-1][1]

    fetch_setting = fetch

    def depend_on(self, owner: Any, read: Callable[[Any], object]) -> None:
        self.conditions[id(owner), read] = owner, read

    def needs_python(self) -> None:
        raise TransformError(
            "compile: the function seeds, shuffles, initialises or schedules something in Python, which a "
            "graph cannot repeat; do that outside it"
        )


class _NotPlainError(BaseException):
    """Ends a trace. It must get past the user's `except Exception`."""


def _position(traced: Traced) -> int:
    assert isinstance(traced.node.op, Input)
    return traced.node.op.position


def _weakly(handle: Handle) -> Callable[[], Handle | None]:
    return weakref.ref(handle) if hasattr(handle, "__weakref__") else lambda: handle


class _Program:
    """One kind of call. Its graph gives the outputs, then new values of arguments and captured tensors."""

    def __init__(
        self, func: Function, leaves: Sequence[Any], tree: Tree, values: Sequence[Value], capture: _Capture
    ) -> None:
        token = host_state.listener.set(capture)
        try:
            with entered(capture.tracing):
                with capture.watching():
                    results = self._call(func, leaves, tree, list(map(capture.new_input, values)))
                finals = [settled(peek(handle), capture.tracing) for handle in capture.older]
                self._writes = [at for at, x in enumerate(finals) if x is not capture.swapped[at][1]]
                outputs = tuple(map(capture.tracing.node_of, results + [finals[at] for at in self._writes]))
        finally:
            host_state.listener.reset(token)
            for handle, (value, _) in zip(capture.older, capture.swapped, strict=True):
                poke(handle, value)
        self._executable = Executable(Graph(tuple(capture.inputs), outputs))
        self._captured: list[tuple[Callable[[], Handle | None], int, Spec]] = [
            (_weakly(handle), _position(traced), spec_of(traced))
            for handle, (_, traced) in zip(capture.older, capture.swapped, strict=True)
        ]
        self._fetches = [(read, list(map(_position, traced))) for read, traced in capture.fetches]
        self._conditions = [(owner, read, read(owner)) for owner, read in capture.conditions.values()]

    def _call(
        self, func: Function, leaves: Sequence[Any], tree: Tree, inputs: Sequence[Value]
    ) -> list[Value]:
        tensors = _distinct_tensors(leaves)
        inner = tensors_like(inputs, tensors, ())
        stamps, stand_ins = stamps_of(inner), dict(zip(map(id, tensors), inner, strict=True))
        args, kwargs = tree.build([stand_ins.get(id(leaf), leaf) for leaf in leaves])
        self._outputs, self._tree = flatten(func(*args, **kwargs))
        self._changed = written(inner, stamps)
        self._places = [at for at, leaf in enumerate(self._outputs) if is_tensor(leaf)]
        return values_of(
            "compile", [self._outputs[at] for at in self._places] + [inner[i] for i in self._changed]
        )

    def gather(self, values: Sequence[Value]) -> list[Any] | None:
        """The graph's inputs, or None if it does not hold for this call."""
        for owner, read, expected in self._conditions:
            if read(owner) != expected:
                return None
        inputs: list[Any] = [*values, *[None] * (len(self._executable.graph.inputs) - len(values))]
        for reference, position, (shape, dtype) in self._captured:
            if (handle := reference()) is None:
                return None
            value = inputs[position] = settled(handle.value)
            if not is_stored(value) or value.shape != shape or value.dtype != dtype:
                return None
        for fetch, positions in self._fetches:
            for position, value in zip(positions, fetch(), strict=True):
                inputs[position] = value
        return inputs

    def run(self, inputs: list[Any], tensors: Sequence[Any]) -> Any:
        with no_transforms():
            results, leaves = iter(self._executable(*inputs)), self._outputs.copy()
        for at in self._places:
            leaves[at] = front_end(leaves[at]).make(next(results), leaves[at], ())
        for at in self._changed:
            front_end(tensors[at]).write(tensors[at], next(results))
        for at, value in zip(self._writes, results, strict=True):
            if (handle := self._captured[at][0]()) is not None:
                handle.value = value
        return self._tree.build(leaves)


def _distinct_tensors(leaves: Sequence[Any]) -> list[Any]:
    return list({id(leaf): leaf for leaf in leaves if is_tensor(leaf)}.values())


def _setting(leaf: Any) -> Hashable:
    """The key of an argument that is no tensor."""
    if not isinstance(leaf, Hashable):
        raise DTypeError(
            f"compile: arguments must be tensors or hashable settings, not {type(leaf).__name__}; "
            "make a tensor of it"
        )
    # As keys, NaN differs from itself and -0.0 equals 0.0.
    return type(leaf), leaf.hex() if isinstance(leaf, float) else leaf


class _Programs:
    """The graphs of one function, the most recently used last."""

    def __init__(self, func: Function) -> None:
        self.func, self._lock = func, threading.RLock()
        self._known: collections.OrderedDict[Hashable, list[_Program]] = collections.OrderedDict()

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        policy = current_policy()
        if len(stack.get()) > (policy is not None) or None in (switches := modes()):
            return self.func(*args, **kwargs)
        leaves, tree = flatten((args, kwargs))
        tensors = _distinct_tensors(leaves)
        values: list[Any] = list(map(settled, values_of("compile", tensors)))
        if any(type(value) is not np.ndarray for value in values):
            return self.func(*args, **kwargs)
        kinds = {id(x): (at, type(x), x.shape, values[at].dtype) for at, x in enumerate(tensors)}
        key: Any = tree, switches, policy, tuple([kinds.get(id(leaf)) or _setting(leaf) for leaf in leaves])
        with self._lock:
            found = self._find(key, leaves, tree, values)
        return self.func(*args, **kwargs) if found is None else found[0].run(found[1], tensors)

    def _find(
        self, key: Hashable, leaves: Sequence[Any], tree: Tree, values: Sequence[Array]
    ) -> tuple[_Program, list[Any]] | None:
        for program in self._known.get(key, ()):
            if (inputs := program.gather(values)) is not None:
                self._known.move_to_end(key)
                return program, inputs
        capture = _Capture()
        try:
            program = _Program(self.func, leaves, tree, values, capture)
        except _NotPlainError:
            return None
        self._known[key] = [program, *self._known.pop(key, ())][:_VARIANTS]
        if len(self._known) > _CAPACITY:
            self._known.popitem(last=False)
        inputs, capture.values = capture.values, []
        return program, inputs


def compile(func: Function) -> Function:
    """`func` through the graph compiler. Its Python code runs once for each kind of call.

    A kind is the nesting, shapes and dtypes of the tensor arguments, the values of the other arguments,
    and the training modes. Tensors that `func` finds elsewhere are read anew on each call, and random
    draws are fresh. Inside another transform, or while gradients are recorded, `func` runs as it is.
    """
    programs = _Programs(func)

    @named_after("compile", func)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        return programs(args, kwargs)

    return compiled
