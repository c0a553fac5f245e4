"""Compiling graphs, and functions of values."""

import collections
import threading
from collections.abc import Callable, Sequence

from ..core.values import Handle, Spec, Value, spec_of
from ..graph.evaluate import evaluate
from ..graph.ir import Graph
from ..transforms.tracing import trace


class Executable:
    """An optimised graph. Its first `updated` outputs are new values for its first `updated` inputs."""

    def __init__(self, graph: Graph, updated: int = 0) -> None:
        self.graph, self.updated = graph, updated

    def __call__(self, *args: Value) -> tuple[Value, ...]:
        """All outputs. Under a transform, the graph's primitives are applied one by one."""
        return evaluate(self.graph, args)

    def run_updating(self, state: Sequence[Handle], *args: Value) -> tuple[Value, ...]:
        """Rebind `state`, reusing the buffers that it alone refers to, and return the other outputs."""
        results = self(*[handle.value for handle in state], *args)
        for handle, value in zip(state, results, strict=False):
            handle.value = value
        return results[len(state) :]


class CompiledFunction:
    """A pure function of values, traced and compiled once for each combination of shapes and dtypes.

    Arrays that it closes over are constants, which the compiler folds and packs.
    """

    def __init__(self, function: Callable[..., Sequence[Value]], capacity: int = 16) -> None:
        self.function, self.capacity = function, capacity
        self._executables: collections.OrderedDict[tuple[Spec, ...], Executable] = collections.OrderedDict()
        self._lock = threading.Lock()

    def executable(self, specs: tuple[Spec, ...]) -> Executable:
        with self._lock:
            if specs not in self._executables:
                self._executables[specs] = Executable(trace(self.function, specs))
                if len(self._executables) > self.capacity:
                    self._executables.popitem(last=False)
            self._executables.move_to_end(specs)
            return self._executables[specs]

    def __call__(self, *args: Value) -> tuple[Value, ...]:
        return self.executable(tuple(map(spec_of, args)))(*args)
