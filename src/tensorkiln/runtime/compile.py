"""Compiling graphs, and functions of values."""

import collections
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ..core import plans
from ..core.devices import Device, device_among
from ..core.interpreter import stack
from ..core.values import Handle, Spec, Value, is_stored, owns_buffer, spec_of
from ..graph.backend import GraphBackend
from ..graph.evaluate import check_arguments, evaluate
from ..graph.ir import Graph
from ..transforms.tracing import trace
from .optimize import optimize
from .segments import SegmentedPlan

_LAYOUTS = 16


class Executable:
    """A graph that is compiled at its first run. Its first `updated` outputs replace as many inputs."""

    def __init__(self, graph: Graph, updated: int = 0) -> None:
        self.graph, self.updated = graph, updated
        self._lock = threading.RLock()
        self._generation = -1
        self._checked: set[Hashable] = set()
        # By the number of inputs that they may overwrite.
        self._plans: dict[int, Callable[..., tuple[Value, ...]]] = {}
        self._device_plans: dict[tuple[Device, int, int], Callable[..., tuple[Value, ...]]] = {}

    def optimized(self) -> Graph:
        """The graph that the current back end runs."""
        backend = plans.current_backend()
        return optimize(self.graph, backend.supports) if isinstance(backend, GraphBackend) else self.graph

    def __call__(self, *args: Value) -> tuple[Value, ...]:
        """All outputs. Under a transform, the graph's primitives are applied one by one."""
        return self._plan(args, 0)(*args)

    def run_updating(self, state: Sequence[Handle], *args: Value) -> tuple[Value, ...]:
        """Rebind `state`, reusing the buffers that it alone refers to, and return the other outputs."""
        for handle in state:
            if not owns_buffer(handle) and is_stored(handle.value):
                handle.value = handle.value.copy("K")  # type: ignore[union-attr]
        values = (*[handle.value for handle in state], *args)
        results = self._plan(values, min(len(state), self.updated))(*values)
        for handle, value in zip(state, results, strict=False):
            handle.value = value
        return results[len(state) :]

    def _plan(self, args: Sequence[Value], donated: int) -> Callable[..., tuple[Value, ...]]:
        if self._generation == plans.generation and plans.signature(*args) in self._checked:
            plan = self._plans.get(donated)
            if plan is not None and not stack.get():
                return plan
        check_arguments(self.graph, list(map(spec_of, args)))
        if not stack.get() and (device := device_among(args)) is not None:
            return self._plan_on(device, args, donated)
        backend = plans.current_backend()
        if stack.get() or (key := plans.signature(*args)) is None or not isinstance(backend, GraphBackend):
            return self._evaluate
        with self._lock:
            if self._generation != plans.generation:
                self._generation, self._plans = plans.generation, {}
            if donated not in self._plans:
                self._plans[donated] = SegmentedPlan(self.optimized(), backend, donated)
            if len(self._checked) >= _LAYOUTS:
                self._checked.clear()
            self._checked.add(key)
            return self._plans[donated]

    def _plan_on(
        self, device: Device, args: Sequence[Value], donated: int
    ) -> Callable[..., tuple[Value, ...]]:
        def build(backend: object) -> Callable[..., tuple[Value, ...]]:
            if not isinstance(backend, GraphBackend):
                return self._evaluate
            return SegmentedPlan(optimize(self.graph, backend.supports), backend, donated)

        device.check_operands("a compiled graph", args)
        with self._lock:
            if (key := (device, donated, plans.generation)) not in self._device_plans:
                kept = {old: plan for old, plan in self._device_plans.items() if old[2] == key[2]}
                self._device_plans = kept | {key: device.compile(build)}
            return self._device_plans[key]

    def _evaluate(self, *args: Any) -> tuple[Value, ...]:
        return evaluate(self.graph, args)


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
